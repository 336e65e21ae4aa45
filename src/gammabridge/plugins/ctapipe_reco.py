"""Any gammabridge model as a reconstructor of `ctapipe-process`."""

from dataclasses import replace
from typing import Any

import astropy.units as u
import numpy as np
from ctapipe.containers import (
    ArrayEventContainer,
    ParticleClassificationContainer,
    ReconstructedEnergyContainer,
    ReconstructedGeometryContainer,
)
from ctapipe.core import ToolConfigurationError, traits
from ctapipe.instrument import SubarrayDescription, TelescopeDescription
from ctapipe.io import HDF5EventSource
from ctapipe.reco import Reconstructor

from gammabridge.core.arrays import ArrayBatch, Part
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera, EventBatch, Predictions, Skies, Sky
from gammabridge.instrument.pedestals import pedestal_of
from gammabridge.io.cameras import described_camera
from gammabridge.io.dl1 import open_dl1
from gammabridge.io.layout import PREFIX
from gammabridge.io.stream import TelescopeStream
from gammabridge.reconstruction.predictor import checked_streams
from gammabridge.reconstruction.reconstructor import load_model


class GammabridgeReconstructor(Reconstructor):
    """Energy, direction and gammaness from the DL1 images, by a gammabridge model."""

    model = traits.Path(
        default_value=None,
        allow_none=True,
        exists=True,
        directory_ok=False,
        help="A file that 'gammabridge train' wrote.",
    ).tag(config=True)
    prefix = traits.Unicode(PREFIX, help="Of the DL2 tables and columns.").tag(config=True)
    extrapolate = traits.Bool(
        False, help="Run on DL1 that is far outside what the model was trained for."
    ).tag(config=True)

    def __init__(
        self, subarray: SubarrayDescription, atmosphere_profile: Any = None, **options: Any
    ) -> None:
        super().__init__(subarray, atmosphere_profile, **options)
        if self.model is None:
            raise ToolConfigurationError("Name a model with --GammabridgeReconstructor.model.")
        try:
            self._model = load_model(self.model)
            self._cameras = self._fitting_cameras()
            self._streams = self._input_streams()
        except GammabridgeError as error:
            message = str(error).replace("--extrapolate", f"--{type(self).__name__}.extrapolate=1")
            raise ToolConfigurationError(message) from None
        if not self._streams and (others := self.subarray.tel.keys() - self._cameras.keys()):
            ids = ", ".join(map(str, sorted(others)))
            self.log.warning("The model does not fit telescopes %s, which are left out.", ids)

    def __call__(self, event: ArrayEventContainer) -> None:
        tel_ids = sorted(n for n in self._cameras.keys() & event.dl1.tel.keys())
        parts = [self._part(event, n) for n in tel_ids if event.dl1.tel[n].image is not None]
        array = ArrayBatch.of(1, parts)
        found = self._model.predict_array(array) if parts else Predictions.missing(1)
        values = {name: float(column[0]) for name, column in found.columns().items()}
        shared = {"is_valid": bool(found.is_valid[0]), "telescopes": list(array.tel_ids)}
        shared["prefix"], results = self.prefix, event.dl2.stereo
        results.energy[self.prefix] = ReconstructedEnergyContainer(
            energy=values["energy_tev"] * u.TeV,
            energy_uncert=values["energy_tev"] * values.get("energy_error", np.nan) * u.TeV,
            **shared,
        )
        results.geometry[self.prefix] = ReconstructedGeometryContainer(
            alt=np.degrees(values["alt_rad"]) * u.deg,
            az=np.degrees(values["az_rad"]) * u.deg,
            ang_distance_uncert=values.get("direction_error_deg", np.nan) * u.deg,
            average_intensity=values["intensity_pe"],
            goodness_of_fit=values.get("goodness", np.nan),
            **shared,
        )
        # Later releases of ctapipe renamed it.
        classes = (
            results.particle_type if "particle_type" in results.fields else results.classification
        )
        classes[self.prefix] = ParticleClassificationContainer(
            prediction=values["gammaness"], **shared
        )

    def _fitting_cameras(self) -> dict[int, Camera]:
        by_type = {kind: _camera_of(kind) for kind in self.subarray.telescope_types}
        cameras = {int(tel_id): by_type[kind] for tel_id, kind in self.subarray.tel.items()}
        fitting = {tel_id: camera for tel_id, camera in cameras.items() if self._model.fits(camera)}
        if not fitting:
            raise GammabridgeError(
                f"{self.model} was trained for {self._model.camera}, and no telescope of this "
                "subarray is of that type. Train a model on simulations of these telescopes."
            )
        return fitting

    def _input_streams(self) -> dict[int, TelescopeStream]:
        """If the tool reads DL1 images, they give each run's noise, as they do for `predict`."""
        tool = self.parent
        while tool is not None and not hasattr(tool, "event_source"):
            tool = tool.parent
        source = getattr(tool, "event_source", None)
        if not isinstance(source, HDF5EventSource) or "DL1_IMAGES" not in (
            level.name for level in source.datalevels
        ):
            return {}
        dl1 = tool.enter_context(open_dl1(source.input_url))
        streams, remarks = checked_streams(self._model, dl1, self.extrapolate)
        for remark in remarks:
            self.log.warning("%s: %s.", dl1.path, remark)
        return {stream.tel_id: stream for stream in streams}

    def _part(self, event: ArrayEventContainer, tel_id: int) -> Part:
        dl1, pointing = event.dl1.tel[tel_id], event.monitoring.tel[tel_id].pointing
        charge, time = (
            np.nan_to_num(np.array([image], np.float32), posinf=0, neginf=0)
            for image in (dl1.image, dl1.peak_time)
        )
        images = EventBatch(
            np.array([event.index.obs_id]),
            np.array([event.index.event_id]),
            np.array([event.trigger.event_type.value], np.uint8),
            np.zeros(1),
            np.array([pointing.altitude.to_value(u.rad)]),
            np.array([pointing.azimuth.to_value(u.rad)]),
            self._cameras[tel_id],
            charge,
            time,
        )
        if tel_id in self._streams:
            images = self._streams[tel_id].as_read(images)
        else:
            images = replace(images, skies=Skies.alike(Sky(pedestal_of(charge)), 1))
        return Part(tel_id, images, np.zeros(1, int), self.subarray.positions[tel_id].to_value(u.m))


def _camera_of(telescope: TelescopeDescription) -> Camera:
    geometry, optics = telescope.camera.geometry, telescope.optics
    return described_camera(
        telescope.camera.name,
        geometry.pix_x.to_value(u.m).astype(float),
        geometry.pix_y.to_value(u.m).astype(float),
        float(optics.equivalent_focal_length.to_value(u.m)),
        float(optics.effective_focal_length.to_value(u.m)),
        float(optics.mirror_area.to_value(u.m**2)),
    )[0]
