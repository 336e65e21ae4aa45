"""Plain data types, errors, registries, safe output and provenance."""
