"""The discontinuity fit: mean log probability ~ 1 + (token - cutoff) / 1000 + (token < cutoff)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MIN_RULES_A_SIDE = 3


@dataclass(frozen=True)
class Fit:
    """Either the numbers, or the reason why there are none."""

    rules_in: int = 0
    rules_out: int = 0
    estimate: float | None = None  # the jump at the cutoff, in nats
    stderr: float | None = None  # HC1
    intercept: float | None = None
    slope: float | None = None
    reason: str | None = None


def fit_jump(tokens: NDArray[Any], values: NDArray[Any], cutoff: int) -> Fit:
    inside = tokens < cutoff
    rules_in, rules_out = int(inside.sum()), int((~inside).sum())
    if min(rules_in, rules_out) < MIN_RULES_A_SIDE:
        reason = (
            f"Too few rules: {rules_in} below the cutoff and {rules_out} from it on occur often enough in the held-out "
            f"ids, and each side needs {MIN_RULES_A_SIDE}. Raise analysis.window or data.holdout, or lower "
            "vocab_size or analysis.bias.min_occurrences."
        )
        return Fit(rules_in, rules_out, reason=reason)
    design = np.column_stack([np.ones(len(tokens)), (tokens - cutoff) / 1000, inside])
    weights = np.linalg.pinv(design)  # the coefficients are weights @ values
    intercept, slope, jump = coefficients = weights @ values
    residuals = values - design @ coefficients
    variance = np.sum((weights[2] * residuals) ** 2) * len(tokens) / (len(tokens) - design.shape[1])
    return Fit(rules_in, rules_out, float(jump), float(np.sqrt(variance)), float(intercept), float(slope))
