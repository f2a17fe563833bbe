"""How LeRobot and openpi normalise actions, from the files in which they keep their statistics."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tokexp.actions.quantizers.chunks import Floats
from tokexp.errors import InputError, reading

FIELDS = {"quantile": ("q01", "q99"), "mean_std": ("mean", "std")}
_LEROBOT_EPSILON, _OPENPI_EPSILON = 1e-8, 1e-6
_KINDS = "LeRobot's meta/stats.json or openpi's norm_stats.json"
_PADDING = 1e-5  # openpi's quantiles of a column of zeros come from a histogram, and are not quite zero


def read_scaling(path: Path, method: str, width: int) -> Floats:
    """[2, at least `width`]: a caller passes (action - shift) / spread. Further dimensions are padding."""
    if not path.is_file():
        raise InputError(f"--stats {path} is no file. Give {_KINDS}.")
    if path.suffix == ".jsonl":
        raise InputError(f"{path} has a line for each episode. Give the whole dataset's statistics: {_KINDS}.")
    with reading(path, "JSON"):
        content = json.loads(path.read_bytes())
    is_openpi = isinstance(content, dict) and "norm_stats" in content
    # LeRobot holds them in float32, which matters where two quantiles nearly meet.
    features, dtype = (content["norm_stats"], np.float64) if is_openpi else (content, np.float32)
    first, second = _numbers(features, dtype, path, method)
    size = second - first if method == "quantile" else second
    if (negative := np.flatnonzero(size < 0)).size:
        raise InputError(f"{path} gives dimension {negative[0]} a negative spread. Compute the statistics again.")
    if len(first) < width or (np.abs([first[width:], second[width:]]) > _PADDING).any():
        raise InputError(
            f"{path} has {len(first)} dimensions, and the tokenizer {width}; only columns of zeros may follow those. "
            "Give the statistics of the actions that the run was trained on."
        )
    if method == "mean_std":
        return np.stack([first, size + (_OPENPI_EPSILON if is_openpi else _LEROBOT_EPSILON)])
    size = size + _OPENPI_EPSILON if is_openpi else np.where(size == 0, _LEROBOT_EPSILON, size)
    return np.stack([first + size / 2, size / 2])


def _numbers(features: Any, dtype: DTypeLike, path: Path, method: str) -> Floats:
    names = FIELDS[method]
    action = features.get("action", features.get("actions")) if isinstance(features, dict) else None
    if not isinstance(action, dict):
        raise InputError(f"{path} has no statistics under action or actions. Give {_KINDS}.")
    if any(action.get(name) is None for name in names):
        raise InputError(
            f"{path} lacks {' and '.join(names)} for the actions, which --normalization {method} takes. "
            "Name the method that the policy is trained with, or compute the statistics again."
        )
    try:
        with np.errstate(over="ignore"):
            numbers = np.array([action[name] for name in names], dtype).astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        numbers = np.empty(0)
    if numbers.ndim != 2 or not np.isfinite(numbers).all():
        raise InputError(f"In {path}, the actions' {' and '.join(names)} must each be a finite number a dimension.")
    return numbers
