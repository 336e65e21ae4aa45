"""Noise, cleaning, Hillas parameters and the views that networks see."""
