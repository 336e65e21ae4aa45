"""A new adaptation method in one file: give both domains the same mean feature vector.

Run it as you would run `gammabridge`:

    python examples/mean_matching.py study examples/mean_matching.yaml --out mean-matching
"""

from torch import Tensor

from gammabridge.adaptation.gradient_layer import gradient_layer
from gammabridge.adaptation.interface import Adaptation, AdaptationConfig, Source, Target
from gammabridge.cli import main
from gammabridge.core.methods import ADAPTATIONS


class MeanMatching(AdaptationConfig):
    scale: float = 1.0

    def build(self, n_features: int) -> Adaptation:
        return self

    def loss(self, source: Source, target: Target, progress: float) -> Tensor:
        difference = source.weights @ source.features - target.features.mean(dim=0)
        distance = self.scale * difference.square().sum()
        return gradient_layer(distance, self.gradient_factor(progress))


ADAPTATIONS.register("mean-matching", MeanMatching)

if __name__ == "__main__":
    main()
