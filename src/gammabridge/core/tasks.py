"""The four tasks, and their columns in a network's outputs and labels."""

ENERGY = slice(0, 1)  # log10 of the energy in TeV
DIRECTION = slice(1, 3)  # degrees from the view's origin, along its axes
IMPACT = slice(3, 5)  # the core across the optical axis, along the view's axes
CLASS = slice(5, 6)  # a logit in outputs; 1 for gammas and 0 for others in labels

TASKS = {"energy": ENERGY, "direction": DIRECTION, "impact": IMPACT, "class": CLASS}
N_OUTPUTS = 6
IMPACT_UNIT_M = 100.0
DOMAIN = "domain"  # the name of the adaptation loss among the tasks
