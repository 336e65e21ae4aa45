"""Models that are not networks, and so train by their own means."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

from gammabridge.core.config import Config
from gammabridge.core.events import EventBatch
from gammabridge.image.added_noise import AddedNoise
from gammabridge.training.config import Recipe

Sampler = Callable[[float], Iterable[EventBatch]]


class ClassicalConfig(Config):
    is_network: ClassVar[bool] = False
    is_stereo: ClassVar[bool] = False
    needs_images: ClassVar[bool] = True

    def train(
        self,
        recipe: Recipe,
        batches: Iterable[EventBatch],
        added_noise: AddedNoise | None,
        out: Path,
        provenance: dict[str, Any],
        sampler: Sampler | None = None,
    ) -> None:
        """Write the model file. `sampler` reads that share of the events again, for `diagnose`."""
        raise NotImplementedError
