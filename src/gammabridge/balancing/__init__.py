"""Task weights."""
