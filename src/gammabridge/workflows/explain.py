"""`explain`: event displays, with what each task looked at."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.events import EventBatch
from gammabridge.core.files import PathLike, atomic_output, claim_output, write_bytes
from gammabridge.image.hillas import cleaned_intensity_pe
from gammabridge.io.dl1 import open_dl1
from gammabridge.io.stream import TelescopeStream
from gammabridge.reconstruction.network import NetworkReconstructor
from gammabridge.reconstruction.reconstructor import load_model
from gammabridge.reports.explanations import explanation_figure, inpainting_figure, result_text
from gammabridge.reports.page import Section, png, write_page
from gammabridge.workflows.measuring import stream_for

MAX_EVENTS = 200

_CANDIDATES, _INPAINTED = 400, 4
_METHODS = {
    "Grad-CAM": "Grad-CAM shows where the image's features moved each result, in either direction. "
    "It does not show what the network reads from the image's moments.",
    "attention": "Attention shows which patches each task's token has drawn on, over all blocks.",
    None: "This model is no network on single images, so it has no saliency.",
}


def explain(
    model: PathLike,
    file: PathLike,
    *,
    out: PathLike,
    events: int = 6,
    event_id: Iterable[int] | int = (),
    overwrite: bool = False,
) -> Path:
    """Write `report.html`, a figure for each event and `saliency.npz`, and return the first.

    It shows the events with these `event_id`s, or else `events` from faint to bright.
    """
    ids = np.unique(event_id if isinstance(event_id, int) else list(event_id))
    if not 1 <= (len(ids) or events) <= MAX_EVENTS:
        raise GammabridgeError(f"Choose 1 to {MAX_EVENTS} events, not {len(ids) or events}.")
    reconstructor, folder = load_model(model), Path(out).expanduser()
    with open_dl1(file) as dl1:
        stream = stream_for(reconstructor, dl1)
        dl1.require_images(stream)
        shown = _named(stream, ids, dl1.path) if len(ids) else _spread(stream, events, dl1.path)
        doubts = reconstructor.validity.mismatches(stream.header, stream.sample(128), True)
    pairs = zip(shown.obs_id, shown.event_id, strict=True)
    names = [f"run-{run}-event-{event}.png" for run, event in pairs]
    for name in (*names, "inpainting.png", "saliency.npz", "report.html"):
        claim_output(folder / name, overwrite)
    lead = [f"{dl1.path.name} does not fit the model: {doubt.message}." for doubt in doubts[:1]]
    for line in lead:
        warn(line)
    found, maps, method, sections = reconstructor.predict(shown), None, None, []
    if type(reconstructor) is NetworkReconstructor:
        from gammabridge.reconstruction.saliency import EXPLAINED, Explainer  # it needs torch

        explainer = Explainer(reconstructor)
        saliency, method = explainer.saliency(shown), explainer.method
        maps = dict(zip(EXPLAINED, saliency.swapaxes(0, 1), strict=True))
        with atomic_output(folder / "saliency.npz") as partial, partial.open("wb") as arrays:
            np.savez(arrays, obs_id=shown.obs_id, event_id=shown.event_id, **maps)
        if painted := explainer.inpainted(shown[-_INPAINTED:]):
            figure = png(inpainting_figure(shown[-_INPAINTED:], *painted))
            write_bytes(folder / "inpainting.png", figure)
            text = "Pre-training fills in hidden patches. Fine-tuning wears that skill down."
            sections.append(Section("In-painting", [text], figures=[figure]))
    displays = []
    for row, name in enumerate(names):
        one = slice(row, row + 1)
        own = {f"{method}: {task}": values[row] for task, values in (maps or {}).items()}
        figure = png(explanation_figure(shown[one], found[one], own))
        write_bytes(folder / name, figure)
        heading = f"Run {shown.obs_id[row]}, event {shown.event_id[row]}"
        displays.append(Section(heading, [result_text(shown[one], found[one])], figures=[figure]))
    title = f"What {reconstructor.file.path.name} sees"
    write_page(folder / "report.html", title, [*lead, _METHODS[method]], [*displays, *sections])
    return folder / "report.html"


def _named(stream: TelescopeStream, ids: np.ndarray, path: Path) -> EventBatch:
    header = stream.header
    rows = np.flatnonzero(np.isin(header.event_id, ids) & header.is_shower)
    events = stream.at(rows[:MAX_EVENTS])
    for missing in np.setdiff1d(ids, events.event_id):
        raise GammabridgeError(f"{path} has no image of a shower with the event id {missing}.")
    return events


def _spread(stream: TelescopeStream, count: int, path: Path) -> EventBatch:
    """Picked by intensity alone, not by how well they are reconstructed."""
    sample = stream.sample(max(_CANDIDATES, count))
    sample = sample[sample.is_shower]
    if not len(sample):
        raise GammabridgeError(f"{path} holds no shower events. Give another file.")
    order = np.argsort(np.nan_to_num(cleaned_intensity_pe(sample)))
    start = min(int(0.3 * len(order)), max(len(order) - count, 0))
    return sample[order[np.unique(np.linspace(start, len(order) - 1, count).round().astype(int))]]
