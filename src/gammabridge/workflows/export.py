"""`export`: a network for other pipelines."""

from pathlib import Path

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import PathLike, claim_output, existing_file, write_bytes
from gammabridge.image.views import CLEANED
from gammabridge.io.dl1 import open_dl1
from gammabridge.reconstruction.reconstructor import load_model
from gammabridge.reconstruction.whole_graph import whole_graph
from gammabridge.workflows.measuring import stream_for


def export(
    model: PathLike, *, out: PathLike, like: PathLike | None = None, overwrite: bool = False
) -> Path:
    """Write one ONNX graph from camera images to results, and return its file.

    It takes pixels in the order of the DL1 file `like`, or else of the model's training.
    """
    reconstructor = load_model(model)
    file, camera = reconstructor.file, reconstructor.camera
    if file.header["kind"] != "network" or CLEANED in file.header["inputs"]["view"]:
        raise GammabridgeError(
            f"{file.path} cannot be exported: only networks on one uncleaned image can. "
            "Use load_model in Python, or the ctapipe plugin."
        )
    if like is not None:
        with open_dl1(like) as dl1:
            camera = stream_for(reconstructor, dl1).camera
    path = claim_output(out, overwrite, [file.path, *([existing_file(like)] if like else [])])
    write_bytes(path, whole_graph(file, camera))
    return path
