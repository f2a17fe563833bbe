"""The slow, plain twin of the codebook of `ordered`, in exact fractions."""

from fractions import Fraction


def _dot(left, right):
    return sum(Fraction(float(one)) * Fraction(float(other)) for one, other in zip(left, right, strict=True))


def _centre(centres, token):
    return [-value if token % 2 else value for value in centres[token // 2]]


def encode(coordinates, axes, centres):
    """At each place the lowest id of the nearest centres. Each has axes [width, rank] and centres [pairs, width]."""
    residual, ids = list(coordinates), []
    for place_axes, place_centres in zip(axes, centres, strict=True):
        point = [round(_dot(axis, residual)) for axis in place_axes]
        distances = [
            sum((one - other) ** 2 for one, other in zip(point, _centre(place_centres, token), strict=True))
            for token in range(2 * len(place_centres))
        ]
        ids.append(distances.index(min(distances)))
        centre = _centre(place_centres, ids[-1])
        residual = [value - round(_dot(centre, column)) for value, column in zip(residual, place_axes.T, strict=True)]
    return ids


def decode(ids, basis, axes, centres):
    """In ticks."""
    coordinates = [
        round(sum(_dot(_centre(centres[place], token), axes[place][:, index]) for place, token in enumerate(ids)))
        for index in range(len(basis))
    ]
    return [float(_dot(coordinates, column)) for column in basis.T]
