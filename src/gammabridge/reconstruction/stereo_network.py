"""A trained array network as a `Reconstructor`. Its default path never imports torch."""

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.events import EventBatch, Predictions
from gammabridge.image.array_light import mean_intensity_pe
from gammabridge.image.array_view import view_array
from gammabridge.image.views import View
from gammabridge.reconstruction.network import NetworkReconstructor
from gammabridge.reconstruction.stereo import StereoReconstructor


class StereoNetworkReconstructor(StereoReconstructor, NetworkReconstructor):
    def view(self, events: EventBatch) -> View:
        return self._view_array(ArrayBatch.of_one(events))[0]

    def _view_array(self, array: ArrayBatch) -> tuple[View, EventBatch]:
        return view_array(self._inputs["view"], array, self._inputs["log_airmass"])

    def _predict_together(self, array: ArrayBatch) -> Predictions:
        return self._decoded(*self._view_array(array), mean_intensity_pe(array))
