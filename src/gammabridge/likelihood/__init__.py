"""Pixel likelihoods, and the fit."""
