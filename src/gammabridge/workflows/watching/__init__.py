"""The parts of `watch`: what has arrived, and what has been counted."""
