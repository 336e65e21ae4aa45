"""A training recipe: everything but the files."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, field_validator, model_validator

from gammabridge.core.config import Config, method_config, resolve_method, within
from gammabridge.core.methods import ADAPTATIONS, BALANCERS, MODELS

NoiseRoute = Literal["auto", "pedestal", "monitoring", "images"]

_REGISTRIES = {"model": MODELS, "adapt": ADAPTATIONS, "balance": BALANCERS}


def register_methods(methods: dict[str, tuple[str, type]]) -> None:
    for key, (name, method) in methods.items():
        _REGISTRIES[key].register(name, method)


class Recipe(Config):
    """`model`, `adapt` and `balance` are a method's name, or its name and options."""

    model_config = ConfigDict(validate_default=True)

    model: Any = "compact"
    adapt: Any = "auto"  # with a target, `tune` and no domain loss
    balance: Any = "uncertainty"
    match_noise: NoiseRoute | None = None  # how to measure the target's noise, for the source
    poisson_pe: Annotated[float, within(0, 1000)] = 0.0  # plain extra noise on the source
    noisy_share: Annotated[float, within(0, 1)] = 1.0  # of the events that get either noise
    tune: bool = False  # fit the source's optics and sky to the target's
    light_scale: Annotated[float, within(0.3, 2)] | None = None  # known, so not to be fitted
    brightest_sky: Annotated[float, within(1, 30)] | None = None  # in the source's darkest skies
    select: Literal["last", "estimate"] = "last"
    epochs: Annotated[float, within(0.001, 10_000)] = 10
    steps: Annotated[int, within(1, 10**9)] | None = None  # in place of epochs
    pretrain_steps: Annotated[int, within(0, 10**9)] = 0  # without labels, before those
    pretrain_on_target: bool | None = None  # None: if the recipe reads the target anyway
    labelled_share: Annotated[float, within(0.001, 1)] = 1.0  # of the source's showers
    devices: Annotated[int, within(1, 64)] = 1  # GPUs, or processes, that share each batch
    batch_size: Annotated[int, within(2, 8192)] = 256  # for each domain
    optimizer: Literal["adamw", "adam"] = "adamw"
    learning_rate: Annotated[float, within(1e-9, 1e9)] | None = None  # None: the model's own
    schedule: Literal["cosine", "constant"] = "cosine"
    settle: Annotated[float, within(0, 1)] = 0.3  # the last share of steps, with fixed statistics
    weight_decay: Annotated[float, within(0, 1)] = 0.05
    validation_fraction: Annotated[float, within(0, 0.5)] = 0.1
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    seed: Annotated[int, within(0, 2**32 - 1)] = 0

    @field_validator("model")
    @classmethod
    def _resolve_model(cls, choice: Any) -> Any:
        return resolve_method(MODELS, choice)

    @field_validator("adapt")
    @classmethod
    def _resolve_adaptation(cls, choice: Any) -> Any:
        if choice in (None, False, "none", "auto"):
            return "auto" if choice == "auto" else None
        return resolve_method(ADAPTATIONS, choice)

    @field_validator("balance")
    @classmethod
    def _resolve_balancer(cls, choice: Any) -> Any:
        return resolve_method(BALANCERS, choice)

    @field_validator("match_noise", mode="before")
    @classmethod
    def _accept_yes_and_no(cls, choice: Any) -> Any:
        return {True: "auto", False: None}[choice] if isinstance(choice, bool) else choice

    @model_validator(mode="after")
    def _check_pretraining(self) -> Self:
        if self.pretrain_steps and not getattr(self.model_options, "can_pretrain", False):
            raise ValueError(
                f"pretrain_steps: {self.model['name']} has no pre-training; prime has."
            )
        return self

    def methods(self) -> dict[str, tuple[str, type]]:
        """The name and the class of each, for `register_methods` in another process."""
        chosen = {key: getattr(self, key) for key in _REGISTRIES}
        named = {key: c["name"] for key, c in chosen.items() if isinstance(c, dict)}
        return {key: (name, _REGISTRIES[key][name]) for key, name in named.items()}

    @property
    def model_options(self) -> Any:
        """The model's config object."""
        return method_config(MODELS, self.model)

    @property
    def is_network(self) -> bool:
        return bool(MODELS[self.model["name"]].is_network)

    @property
    def fits_optics(self) -> bool:
        return self.tune or self.select != "last"

    @property
    def needs_target_events(self) -> bool:
        """Many of them, where matching the noise takes only a few."""
        return bool(self.adapt or self.pretrain_on_target) or self.fits_optics

    @property
    def uses_target(self) -> bool:
        return bool(self.match_noise) or self.needs_target_events

    def changed(self, **options: Any) -> "Recipe":
        return Recipe.parse(self.model_dump() | options)
