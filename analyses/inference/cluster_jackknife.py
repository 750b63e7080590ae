"""The one-step leave-one-cluster-out jackknife (CR3; Mancl and DeRouen, 2001), for few clusters.

A cluster pulls the fit towards itself, so its residuals are too small, and the plain sandwich covers too seldom.
"""

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices

# left by the other clusters; with less, the direction is taken as inestimable
MIN_INFORMATION_FRACTION = 1e-8


def adjust_cluster_influence(influence: Floats, X: Floats, curvature: Floats, groups: Indices) -> Floats:
    """Return `influence` such that its sum in each of `groups` is the Newton step that deleting the group causes.

    `influence` is rows x (an intercept and the linearly independent columns of `X`). The information of a group comes
    from its rows' `curvature`, which is exact for a GLM. The cost is O(n p² + G p³).
    """
    centre = np.average(X, axis=0, weights=curvature)
    basis, factor = np.linalg.qr(np.column_stack([np.ones(len(X)), X - centre]) * np.sqrt(curvature)[:, None])
    factor[0, 1:] += factor[0, 0] * centre  # so that it acts on the uncentred parameters
    whitened = influence @ factor.T
    for group in np.unique(groups):
        mask = groups == group
        leverages, directions = np.linalg.eigh(basis[mask].T @ basis[mask])
        remaining = np.where(1 - leverages > MIN_INFORMATION_FRACTION, 1 - leverages, 1)
        whitened[mask] = whitened[mask] @ (directions / remaining) @ directions.T
    return np.asarray(np.linalg.solve(factor, whitened.T).T)
