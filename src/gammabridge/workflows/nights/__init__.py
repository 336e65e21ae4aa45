"""The steps of `night`, each of which does only what is new or changed."""
