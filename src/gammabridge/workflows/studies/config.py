"""What a study compares, and how its YAML and presets combine."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from gammabridge.core.config import Config, paths_beside, read_yaml, within
from gammabridge.core.errors import GammabridgeError, suggest
from gammabridge.core.files import PathLike, existing_file
from gammabridge.core.methods import MODELS
from gammabridge.simulation.config import MAX_ZENITH_DEG, Conditions, Seed
from gammabridge.training.config import Recipe

ROLES = ("source", "target", "test")

_SHIPPED = Path(__file__).parent
_MERGED = ("pretrain", "recipe", "simulation")  # a preset or an extension changes these key by key
_MAX_TRAININGS = 10_000


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+=-]{0,59}", name):
        raise ValueError("a name is up to 60 letters, digits, spaces and . + = - _")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]
Inputs = list[dict[str, Any]] | list[Path]  # options of `simulate`, or files


class Shift(Conditions):
    """How the target differs: by the simulator's options, and by noise added to any images."""

    poisson_pe: Annotated[float, within(0, 1000)] = 0.0
    zenith_deg: Annotated[float, within(0, MAX_ZENITH_DEG)] = 20.0
    gamma_fraction: Annotated[float, within(0, 1)] | None = None  # of the target only
    telescope_conditions: dict[int, dict[str, Any]] = {}

    @property
    def simulated(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, exclude={"poisson_pe", "gamma_fraction"})


class Scenario(Recipe):
    """Changes to the study's recipe, and which data sets are shifted like the target."""

    shift_source: bool = False
    shift_test: bool = True
    only: list[str] | None = None  # the conditions that it takes part in
    adapted_to: str | None = None  # one condition's target for all, so one model for all
    knows_gamma_fraction: bool = False  # the condition's, in place of the method's prior


class Study(Config):
    title: str = "Study"
    source: Inputs = []
    target: Inputs = []
    test: Inputs = []
    night: dict[str, Any] | None = None  # options of `simulate night`, for a detection
    simulation: dict[str, Any] = {}  # options for every simulated part
    scale: Annotated[float, within(1e-4, 1000)] = 1.0  # multiplies simulated events
    data_seed: Annotated[int, within(0, 10_000)] = 0
    conditions: Annotated[dict[Name, Shift], Field(min_length=1)] = {"target": Shift()}
    pretrain: dict[str, Any] | None = None  # networks start from one trained so on the source
    recipe: dict[str, Any] = {}
    seeds: Annotated[list[Seed], Field(min_length=1)] = [0]
    scenarios: Annotated[dict[Name, dict[str, Any] | None], Field(min_length=1)]
    every_model: dict[str, Any] | None = None  # a scenario for each registered model that has none
    efficiency: Annotated[float, within(0.01, 1)] = 0.7
    diagnosable: bool = False  # the models carry the simulations that `diagnose` compares with
    rank: bool = False  # the scenarios, without the target's labels

    @model_validator(mode="before")
    @classmethod
    def _add_every_model(cls, values: Any) -> Any:
        """A scenario with a model's name changes that model's options."""
        if not isinstance(values, dict) or not isinstance(values.get("every_model"), dict):
            return values
        given = values.get("scenarios") or {}
        if not isinstance(given, dict) or not all(
            isinstance(v, dict | None) for v in given.values()
        ):
            return values
        names = [name for name in MODELS.names() if not MODELS[name].is_stereo]
        added = {n: {"model": n} | values["every_model"] | (given.get(n) or {}) for n in names}
        return values | {"scenarios": given | added}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: one is listed twice.")
        if len(self.seeds) * len(self.scenarios) * len(self.conditions) > _MAX_TRAININGS:
            raise ValueError(f"a study may hold {_MAX_TRAININGS:,} trainings at most.")
        if any("seed" in (options or {}) for options in (self.recipe, *self.scenarios.values())):
            raise ValueError("set the trainings' seeds with 'seeds', not 'seed'.")
        for role in ("source", "test"):
            if not getattr(self, role):
                raise ValueError(f"there is no {role} data. Name its files with --{role}.")
        return self

    @property
    def is_of_arrays(self) -> bool:
        """Whether it scores array events, and not each image."""
        parts = [self.simulation, *(part for part in self.test if isinstance(part, dict))]
        is_stereo = (self.scenario(name).model_options.is_stereo for name in self.scenarios)
        return any(part.get("telescopes", 1) != 1 for part in parts) or any(is_stereo)

    def scenario(self, name: str) -> Scenario:
        """A scenario adapts only if it says so."""
        options = {"adapt": None} | self.recipe | (self.scenarios[name] or {})
        scenario = Scenario.parse(options, f"scenario '{name}'")
        if scenario.adapted_to not in (None, *self.conditions):
            known = suggest(str(scenario.adapted_to), self.conditions)
            raise GammabridgeError(f"scenario '{name}': adapted_to: no such condition. {known}")
        if scenario.only and not {*scenario.only} & {*self.conditions}:
            raise GammabridgeError(f"scenario '{name}': only: it names none of the conditions.")
        return scenario


def shipped_studies() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.yaml"))


def load_study(name: PathLike, preset: str | None, overrides: dict[str, Any]) -> Study:
    """Later settings win: the extended study, its preset, this file, its preset, `overrides`."""
    layers = _layers(_locate(name))
    preset = preset or next((v["preset"] for v in reversed(layers) if "preset" in v), "full")
    known = {"full", *(str(key) for values in layers for key in values["presets"])}
    if not isinstance(preset, str) or preset not in known:
        raise GammabridgeError(f"{name} has no preset '{preset}'. {suggest(str(preset), known)}")
    merged: dict[str, Any] = {}
    for values in [part for v in layers for part in (v, v["presets"].get(preset) or {})]:
        for key, value in values.items():
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merged[key] | value if both and key in _MERGED else value
    for key in ("preset", "presets"):
        merged.pop(key, None)
    return Study.parse(merged | overrides, str(name))


def _locate(name: PathLike) -> Path:
    if str(name) in shipped_studies():
        return _SHIPPED / f"{name}.yaml"
    if not Path(name).suffix and not Path(name).exists():
        raise GammabridgeError(f"Unknown study '{name}'. {suggest(str(name), shipped_studies())}")
    return existing_file(name)


def _layers(path: Path) -> list[dict[str, Any]]:
    values = read_yaml(path)
    base = values.pop("extends", None)
    if base is not None and base not in shipped_studies():
        raise GammabridgeError(f"{path}: extends: {suggest(str(base), shipped_studies())}")
    presets = values.setdefault("presets", {})
    if not isinstance(presets, dict) or not all(
        isinstance(p, dict | None) for p in presets.values()
    ):
        raise GammabridgeError(f"{path}: presets: give each preset's name, and its keys below it.")
    for part in (values, *filter(None, presets.values())):
        for role in ROLES & part.keys():
            entries = part[role] if isinstance(part[role], list) else [part[role]]
            kinds = {isinstance(entry, dict) for entry in entries}
            if len(kinds) > 1:
                raise GammabridgeError(f"{path}: {role}: give files or simulations, not both.")
            part[role] = entries if True in kinds else paths_beside(path, part[role] or [])
    return [*(_layers(_locate(base)) if base else ()), values]
