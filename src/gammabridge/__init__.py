"""Event reconstruction for Cherenkov telescopes, with unsupervised domain adaptation."""

from importlib import import_module
from typing import Any

# Each command loads on first use, so that `predict` never pays for importing torch.
_HOME_OF = {
    "GammabridgeError": "core.errors",
    "GammabridgeWarning": "core.errors",
    "demo": "workflows.demo",
    "detect": "workflows.detect",
    "diagnose": "workflows.diagnose",
    "dl3": "workflows.dl3",
    "evaluate": "workflows.evaluate",
    "explain": "workflows.explain",
    "export": "workflows.export",
    "inspect": "workflows.inspect",
    "irf": "workflows.irf",
    "load_model": "reconstruction.reconstructor",
    "night": "workflows.night",
    "open_dl1": "io.dl1",
    "predict": "workflows.predict",
    "simulate": "workflows.simulate",
    "simulated_night": "workflows.simulate_night",
    "study": "workflows.study",
    "train": "workflows.train",
    "watch": "workflows.watch",
}
__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
