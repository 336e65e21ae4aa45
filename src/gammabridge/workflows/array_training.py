"""What `train` does differently for a model that joins telescopes."""

from collections.abc import Callable, Collection

from gammabridge.core.errors import GammabridgeError
from gammabridge.image.array_changes import ArrayChanges
from gammabridge.image.noise import Noise
from gammabridge.training.config import Recipe
from gammabridge.workflows.matching import added_noise_for


def require_array(recipe: Recipe, tel_ids: Collection[int], name: str) -> None:
    if len(tel_ids) < 2:
        raise GammabridgeError(
            f"{recipe.model['name']} learns from array events, and the source ({name}) is of one "
            "telescope. Give simulations of an array, such as 'simulate --telescopes 4' makes."
        )


def array_noise_for(
    recipe: Recipe,
    simulated: Collection[int],
    observed: Collection[int],
    measure: Callable[[int], list[Noise]],
) -> ArrayChanges:
    """`measure` gives a telescope's noise in the source and in the target."""
    if recipe.match_noise:
        for tel_id in sorted({*observed} - {*simulated}):
            raise GammabridgeError(
                f"The target's telescope {tel_id} is not among the simulated ones. "
                "Give simulations of the same array."
            )
        found = {tel_id: added_noise_for(recipe, measure(tel_id)) for tel_id in sorted(observed)}
    else:
        found = dict.fromkeys(simulated, added_noise_for(recipe, []))
    return ArrayChanges({tel_id: noise for tel_id, noise in found.items() if noise})
