"""Domain losses."""
