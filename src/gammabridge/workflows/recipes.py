"""What a recipe leaves open, decided by the data and the model that it starts from."""

from gammabridge.core.config import method_config
from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.methods import MODELS
from gammabridge.reconstruction.model_file import ModelFile
from gammabridge.training.config import Recipe

MIN_TARGET_EVENTS = 1000  # with fewer, adaptation learns the events and not the domain
EVERY_NIGHT = 5.0  # the default model serves skies up to this many times the source's darkest

_FINE_TUNING_RATE = 0.375  # of the model's own
# A trained network can be given these without a change to its layers.
_FREE_OPTIONS = {"name", "condition_on", "errors", "focus", "anomaly", "particles", "bright"}


def for_target(recipe: Recipe, has_target: bool) -> Recipe:
    """Fill in `adapt: auto`, and refuse a recipe that lacks a target or would ignore one."""
    is_classical, given = not recipe.is_network, recipe.model_fields_set
    is_open = not (recipe.poisson_pe or recipe.match_noise or given & {"match_noise", "tune"})
    if has_target and is_open and is_classical:
        recipe = recipe.changed(match_noise="auto")
    elif has_target and is_open and recipe.adapt == "auto":
        recipe = recipe.changed(tune=True)
    if recipe.adapt == "auto":
        recipe = recipe.changed(adapt=None)
    adds_noise = bool(recipe.match_noise or recipe.poisson_pe)
    conditions = set(recipe.model.get("condition_on", ()))
    if (
        recipe.brightest_sky is None
        and not adds_noise
        and (recipe.tune or conditions - {"pointing"})
    ):
        recipe = recipe.changed(brightest_sky=EVERY_NIGHT)
    _refuse_contradictions(recipe, has_target, is_classical)
    if has_target and not recipe.uses_target:
        warn("The target is not used, because the recipe neither tunes, adapts nor matches noise.")
    return recipe


def _refuse_contradictions(recipe: Recipe, has_target: bool, is_classical: bool) -> None:
    retakes = recipe.tune or recipe.brightest_sky is not None
    if is_classical and (recipe.adapt or retakes):
        raise GammabridgeError(
            f"A {recipe.model['name']} cannot adapt. Leave out --adapt, --tune and "
            "--brightest-sky: it matches the target's noise."
        )
    if sum(map(bool, (recipe.match_noise, recipe.poisson_pe, retakes))) > 1:
        raise GammabridgeError(
            "Choose one way to add noise: matching the target's, --poisson-pe, or --tune and "
            "--brightest-sky."
        )
    if recipe.light_scale is not None and not recipe.tune:
        raise GammabridgeError("--light-scale is a part of tuning. Add --tune and a --target.")
    if recipe.uses_target and not has_target:
        raise GammabridgeError(
            "Tuning, adapting and matching noise need a target. Name its files with --target."
        )


def require_target_events(recipe: Recipe, n_events: int, name: str) -> None:
    if n_events < MIN_TARGET_EVENTS and recipe.needs_target_events:
        raise GammabridgeError(
            f"The target ({name}) holds {n_events:,} shower events, and adaptation needs "
            f"{MIN_TARGET_EVENTS:,}. Give more files, or match only the noise with --match-noise."
        )


def fine_tuning_defaults(start: ModelFile, model: object = None) -> dict[str, object]:
    """What a training from `start` does where the user is silent. `model` is their choice."""
    if start.header["kind"] not in ("network", "stereo_network"):
        raise GammabridgeError(
            f"{start.path} is a {start.header['kind']}, which cannot go on training. "
            "Train a new one with --source and --target."
        )
    trained = Recipe.parse({"model": start.header["recipe"]["model"]}, str(start.path)).model
    wanted = trained if model is None else Recipe.parse({"model": model}).model
    old, new = (method_config(MODELS, choice) for choice in (trained, wanted))
    if new.is_stereo and not old.is_stereo:  # it starts the image backbone of a whole training
        return {"model": wanted}
    differs = any(trained.get(key) != wanted[key] for key in wanted.keys() - _FREE_OPTIONS)
    if not isinstance(new, type(old)) or differs or old.condition_on not in ((), new.condition_on):
        raise GammabridgeError(
            f"{start.path} is a {trained['name']} network, and --from keeps its layers. "
            "Leave out the model and its options."
        )
    return {
        "model": wanted,
        "steps": new.fine_tuning_steps,
        "learning_rate": _FINE_TUNING_RATE * new.learning_rate,
    }
