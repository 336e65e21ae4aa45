"""One Lightning module and one loop for every network and method."""
