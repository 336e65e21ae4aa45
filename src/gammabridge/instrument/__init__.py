"""Cameras, the LST-1 telescope, and sky and camera frames."""
