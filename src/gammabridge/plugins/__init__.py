"""Our models inside other programs."""
