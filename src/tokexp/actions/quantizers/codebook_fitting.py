"""Learns the codebook of the quantizer `ordered`, one place after another, each from what the earlier ones leave.

The first places each hold one principal component in a few levels. They carry most of the motion, and a policy learns
them as it would a regression. Later places spend the whole alphabet on several components at once, which reconstructs
far better for each id. Whatever is kept is rounded to the grids of codebook.py, so that the last bits of LAPACK do not
reach the next place.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tokexp._native import actions as native
from tokexp.actions.quantizers.codebook import AXES, DIRECTION_STEPS, TICKS, Codebook, Floats, in_ticks

CHOSEN_PLACES = range(8, 65)
_SAMPLE_CHUNKS, _SAMPLE_VALUES = 8192, 2**23
_LEVELS = 20  # on each side of zero, at a place of one component
_KNEE = 0.3  # levels lie evenly up to this share of the median size, and in a fixed ratio beyond
_STRETCH = 1.25  # the most by which a centre passes the largest that a training chunk takes at its place
_ROUNDS = 3


def sample_size(values: int) -> int:
    """The chunks to fit on, if each holds so many values."""
    return min(_SAMPLE_CHUNKS, _SAMPLE_VALUES // values)


def scalar_places(places: int) -> int:
    """How many of the first places hold one component."""
    return min(max(4, places // 4), places // 2)


def fit_codebook(moves: Floats, places: int, alphabet: int) -> Codebook:
    """`moves` is a sample of [chunks, steps, D]."""
    growth = CodebookGrowth(moves, _rank_for(places))
    axes, centres = zip(*growth.places(places, scalar_places(places), alphabet), strict=True)
    return Codebook(growth.basis, np.stack(axes), np.stack(centres))


def enough_places(fitting: Floats, validation: Floats, rmse: float, alphabet: int) -> int | None:
    """About the fewest places of CHOSEN_PLACES that bring the mean validation chunk within `rmse`, if any do."""
    fewest, most = CHOSEN_PLACES[0], CHOSEN_PLACES[-1]
    growth = CodebookGrowth(fitting, _rank_for(most))
    ticks = in_ticks(validation)
    residual = np.rint(ticks @ growth.basis.T)
    unspanned = ((ticks - residual @ growth.basis) ** 2).sum(axis=1)
    for count, (axes, centres) in enumerate(growth.places(most, scalar_places(fewest), alphabet), 1):
        residual -= _motions(_nearest(residual, axes, centres), axes, centres)
        if np.sqrt((unspanned + (residual**2).sum(axis=1)) / ticks.shape[1]).mean() <= rmse * TICKS:
            # A longer code has more places of one component, and each says about half as much as another.
            places = max(count + (scalar_places(count) - scalar_places(fewest) + 1) // 2, fewest)
            return places if places <= most else None
    return None


def native_codebook(axes: NDArray[np.floating], centres: NDArray[np.floating]) -> native.Codebook:
    return native.Codebook(axes.astype(np.float32), np.ascontiguousarray(centres.transpose(0, 2, 1), np.float32))


def _rank_for(places: int) -> int:
    """A component that gets under a quarter of an id is not worth keeping."""
    return min(max(4 * places, 48), 384)


class CodebookGrowth:
    def __init__(self, moves: Floats, rank: int) -> None:
        self._random = np.random.RandomState(0)  # its streams are the same in every version of numpy
        # Copies with each dimension a little stretched or shrunk stand in for motion that the sample lacks.
        self._real = len(moves)
        copies = moves[np.arange(max(sample_size(moves[0].size) - len(moves), len(moves) // 2)) % len(moves)]
        stretch = self._stretches((len(copies), 1, 1)) * self._stretches((len(copies), 1, moves.shape[2]))
        ticks = in_ticks(np.concatenate([moves, copies * stretch]))
        self.basis = self._span(ticks, rank)
        self._residual = np.rint(ticks @ self.basis.T)

    def places(self, count: int, scalars: int, alphabet: int) -> Iterator[tuple[Floats, Floats]]:
        """The axes and centres of each place."""
        for place in range(count):
            axes = np.zeros((AXES, len(self.basis)))
            found = _principal_axes(self._residual, 1 if place < scalars else AXES)
            axes[: len(found)] = found
            points = np.rint(self._residual @ axes.T)
            sizes = _sizes(points[: self._real])
            centres = np.zeros((alphabet // 2, AXES))
            if sizes.any() and place < scalars:
                levels = _levels(sizes[sizes > 0], min(_LEVELS, len(centres) - 1))
                centres[1 : 1 + len(levels), 0] = levels
            elif sizes.any():
                self._cluster(points, centres)
            self._residual -= _motions(_nearest(points, np.eye(AXES), centres), axes, centres)
            yield axes, centres

    def _stretches(self, shape: tuple[int, ...]) -> Floats:
        return np.asarray(self._random.uniform(2 - _STRETCH, _STRETCH, shape))

    def _span(self, ticks: Floats, rank: int) -> Floats:
        """The first principal components, by subspace iteration, whose work grows only linearly with a chunk's size."""
        if ticks.shape[1] <= 2 * rank:
            basis = _principal_axes(ticks, rank)
        else:
            span = self._random.standard_normal((ticks.shape[1], rank + rank // 4))
            for _ in range(2):
                span = np.linalg.qr(ticks.T @ np.linalg.qr(ticks @ span)[0])[0]
            basis = _principal_axes(ticks @ span, rank, span)
        return basis if len(basis) else np.zeros((1, ticks.shape[1]))

    def _cluster(self, points: Floats, centres: Floats) -> None:
        """k-means for centres in opposite pairs, from small to large.

        Plain k-means gives each rare chunk a centre of its own. Later places then see no large errors, and cannot mend
        those of new chunks. Random signs and sizes leave it only the spread to learn.
        """
        real, points = points[: self._real], points[points.any(axis=1)]
        points = np.rint(points * self._random.choice([-1, 1], points.shape) * self._stretches((len(points), 1)))
        # Large chunks make most of the squared error, so they seed more centres.
        order = np.argsort(self._random.exponential(size=len(points)) / _sizes(points), kind="stable")
        seeds = points[order[: len(centres) - 1]]
        learned = centres[1 : 1 + len(seeds)]
        learned[:] = seeds
        for _ in range(_ROUNDS):
            ids = _nearest(points, np.eye(AXES), centres)
            counts = np.bincount(ids >> 1, minlength=len(centres))[1 : 1 + len(seeds), None]
            sums = np.stack([np.bincount(ids >> 1, one, len(centres)) for one in (points * _signs(ids)).T], axis=1)
            learned[:] = np.where(counts, np.rint(sums[1 : 1 + len(seeds)] / np.maximum(counts, 1)), learned)
        reach = max(_STRETCH * _sizes(centres)[_nearest(real, np.eye(AXES), centres) >> 1].max(), 1)
        learned[:] = np.trunc(learned * (reach / np.maximum(_sizes(learned), reach))[:, None])
        learned[:] = learned[np.argsort(_sizes(learned), kind="stable")]


def _nearest(residual: Floats, axes: Floats, centres: Floats) -> NDArray[np.int32]:
    """The ids at one place."""
    return native_codebook(axes[None], centres[None]).encode(residual)[:, 0]


def _motions(ids: NDArray[np.int32], axes: Floats, centres: Floats) -> Floats:
    return np.asarray(np.rint((centres[ids >> 1] * _signs(ids)) @ axes))


def _sizes(points: Floats) -> Floats:
    return np.asarray(np.sqrt((points**2).sum(axis=1)))


def _signs(ids: NDArray[np.int32]) -> Floats:
    return np.asarray(1.0 - 2.0 * (ids[:, None] & 1))


def _principal_axes(rows: Floats, most: int, span: Floats | None = None) -> Floats:
    """[axis, column], or with `span` in the space of its rows. None is along what is only rounding."""
    energies, vectors = np.linalg.eigh(rows.T @ rows)
    count = min(most, int(np.count_nonzero(energies > max(len(rows), 1e-9 * energies[-1]))))
    axes = vectors.T[::-1][:count]
    axes = np.rint((axes if span is None else axes @ span.T) * DIRECTION_STEPS) / DIRECTION_STEPS
    # An eigenvector's sign is arbitrary, so fix it.
    return np.asarray(axes * np.sign(axes[np.arange(count), np.abs(axes).argmax(axis=1)])[:, None] + 0.0)


def _levels(sizes: Floats, count: int) -> Floats:
    """Fine near zero: a wide level for "stay still" is so often the likeliest that a greedy policy stalls."""
    knee, top = _KNEE * np.median(sizes), np.quantile(sizes, 0.999)
    return np.asarray(np.rint(knee * np.sinh(np.arange(1, count + 1) / count * np.arcsinh(top / knee))))
