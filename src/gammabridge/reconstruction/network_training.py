"""From staged events to a network's model file."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from gammabridge.core.config import method_config
from gammabridge.core.methods import MODELS
from gammabridge.datasets.batches import TrainingData
from gammabridge.datasets.split import require_both_classes
from gammabridge.reconstruction.model_file import write_model
from gammabridge.reconstruction.network_torch import network_arrays
from gammabridge.reconstruction.validity import SAMPLE_EVENTS, Validity
from gammabridge.training.config import Recipe
from gammabridge.training.loop import fit


def train_network(
    recipe: Recipe, data: TrainingData, checkpoint: Path, out: Path, provenance: dict[str, Any]
) -> None:
    require_both_classes(data.source.header.labels())
    config = method_config(MODELS, recipe.model)
    trained = fit(recipe, data, checkpoint, f"Training {out.stem}")
    seen = data.source.sample(SAMPLE_EVENTS)
    samples = [data.added_noise.apply(seen) if data.added_noise else seen]
    if data.target is not None:
        samples.append(data.target.sample(SAMPLE_EVENTS))
    header = {
        "kind": "network",
        "recipe": recipe.model_dump(),
        "inputs": {
            "view": config.view,
            "log_airmass": trained.airmass_range,
            "batch": config.inference_batch,
        },
        "validity": asdict(Validity.of_training(data.source.header, samples)),
        "training": {
            "source_events": len(data.source),
            "target_events": len(data.target or ()),
            "added_noise": data.added_noise and asdict(data.added_noise),
            "steps": trained.steps,
            "parameters": sum(weights.numel() for weights in trained.network.parameters()),
        },
        "history": trained.history,
        "provenance": provenance,
    }
    arrays = network_arrays(trained.network, config.view)
    write_model(out, header, data.source.header.camera, arrays)
