"""How far apart two domains lie in a network's features."""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

_COMPONENTS = 50


def project_features(source: np.ndarray, target: np.ndarray) -> dict[str, Any]:
    """Points on the main axis and on the one that parts the domains best, and the latter's AUC.

    The axes are fitted to half of the events, and the other half is projected.
    """
    features = np.concatenate([source, target]).astype(float)
    is_target = np.arange(len(features)) >= len(source)
    fitted, shown = features[::2], features[1::2]
    pca = PCA(min(_COMPONENTS, len(fitted) // 4, features.shape[1]), random_state=0).fit(fitted)
    parting = LinearDiscriminantAnalysis().fit(pca.transform(fitted), is_target[::2])
    reduced = pca.transform(shown)
    points = np.column_stack([reduced[:, 0], parting.transform(reduced)[:, 0]])
    return {
        "rows": np.arange(len(features))[1::2].tolist(),
        "points": points.round(3).tolist(),
        "is_target": is_target[1::2].tolist(),
        "auc": float(roc_auc_score(is_target[1::2], parting.decision_function(reduced))),
    }
