"""Air showers, their Cherenkov light, and the camera's response."""
