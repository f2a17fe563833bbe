"""Orthonormal axes, learned from training chunks, along which few coefficients are large."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from tokexp.actions.quantizers.chunks import Floats

_ANGLES = np.linspace(-np.pi / 4, np.pi / 4, 16, endpoint=False)
_UNTURNED = len(_ANGLES) // 2
_SAMPLE_ROWS = 4000
_MOST_TURNED = 32  # dimensions; the work grows with the square of this


def time_basis(moves: Iterable[Floats]) -> Floats:
    """[coefficient, step]: the principal components of one dimension's path, from [chunks, step, D] blocks."""
    moments = sum(np.tensordot(block, block, axes=([0, 2], [0, 2])) for block in moves)
    basis = np.linalg.eigh(np.asarray(moments))[1].T[::-1]
    # An eigenvector's sign is arbitrary, so fix it.
    signs = np.sign(basis[np.arange(len(basis)), np.abs(basis).argmax(axis=1)])
    return np.ascontiguousarray(basis * signs[:, None])


def sparse_rotation(coefficients: Iterable[Floats]) -> Floats:
    """[D, axis]: turns pairs of dimensions wherever that makes their coefficients cheaper to write.

    Principal axes would mix joints that move at different times, and turn one moving joint into many coefficients.
    """
    rows = (block.reshape(-1, block.shape[-1]) for block in coefficients)
    sample = np.concatenate([block[np.abs(block).max(axis=1) > 0.5] for block in rows])
    sample = np.ascontiguousarray(sample[:: len(sample) // _SAMPLE_ROWS + 1].T)
    axes = np.eye(len(sample))
    busiest = np.sort(np.argsort(-np.abs(sample).sum(axis=1), kind="stable")[:_MOST_TURNED])
    cos, sin = np.cos(_ANGLES)[:, None], np.sin(_ANGLES)[:, None]
    for a, b in [*combinations(busiest, 2)] * 2:
        first, second = cos * sample[a] + sin * sample[b], cos * sample[b] - sin * sample[a]
        cost = np.log((1 + 4 * first**2) * (1 + 4 * second**2)).sum(axis=1)  # about the digits that they take
        best = cost.argmin()
        if cost[best] < 0.99 * cost[_UNTURNED]:
            sample[a], sample[b] = first[best], second[best]
            axes[a], axes[b] = cos[best] * axes[a] + sin[best] * axes[b], cos[best] * axes[b] - sin[best] * axes[a]
    return np.ascontiguousarray(axes.T)
