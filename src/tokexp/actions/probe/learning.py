"""Training the policy on a tokenizer's ids, and the regression on the values themselves."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tokexp.actions.probe.examples import Examples
from tokexp.actions.probe.models import Policy, regressor
from tokexp.actions.quantizers.chunks import Floats
from tokexp.actions.quantizers.quantizer import Quantizer
from tokexp.corpus import IdSequences, lengths_of
from tokexp.probing.batches import affordable, take
from tokexp.probing.options import ProbeOptions
from tokexp.probing.training import Point, find_device, fit

_VALUES_PER_UPDATE = 8192
_CURVE_CHUNKS = 128


def batch_size(steps: int, width: int) -> int:
    """Small chunks are cheap, so an update takes more. The data sets this, and never the tokenizer."""
    return min(max(_VALUES_PER_UPDATE // (steps * width), 32), 128)


def _batches(examples: Examples, seed: int) -> Iterator[NDArray[np.int64]]:
    """From a generator of their own, so that every tokenizer gets the same ones."""
    rng, size = np.random.default_rng(seed), batch_size(*examples.values.shape[1:])
    waiting = np.empty(0, np.int64)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, rng.permutation(len(examples))])
        batch, waiting = waiting[:size], waiting[size:]
        yield batch


def train_policy(
    train: tuple[Examples, IdSequences],
    held_out: tuple[Examples, IdSequences],
    vocab_size: int,
    options: ProbeOptions,
    seed: int,
    label: str,
) -> tuple[Policy, list[Point]]:
    """The curve is in nats a chunk."""
    policy = Policy(train[0].features, train[1].ids, vocab_size, options.size).to(find_device(options.device))
    batches = _batches(train[0], seed)

    def losses(examples: Examples, sequences: IdSequences, rows: NDArray[np.int64]) -> Iterator[Tensor]:
        for part in affordable(rows, lengths_of(sequences.ends)[rows], vocab_size):
            taken = take(sequences, part)
            yield policy.loss(examples.features[part], taken.ids, lengths_of(taken.ends)) / len(rows)

    watched = np.arange(0, len(held_out[0]), -(-len(held_out[0]) // _CURVE_CHUNKS))
    curve = fit(
        policy,
        lambda _: losses(*train, next(batches)),
        options,
        label,
        lambda: sum(loss.item() for loss in losses(*held_out, watched)),
    )
    return policy, curve


def train_regression(
    train: Examples, quantizer: Quantizer, options: ProbeOptions, seed: int, label: str
) -> Callable[[Examples], Floats]:
    """A model with no tokens, from examples to their chunks. Its loss is the very error that is reported."""
    device, batches = find_device(options.device), _batches(train, seed)
    counted = train.counted.reshape(len(train), -1)
    moves = np.where(counted, quantizer.apart(train.values, train.last).reshape(counted.shape), 0).astype(np.float32)
    scale = float(np.sqrt(np.square(moves).mean()))
    model = regressor(train.features, moves.shape[1], options.size).to(device)

    def losses(_: int) -> Iterator[Tensor]:
        rows = next(batches)
        wanted, mask = (torch.from_numpy(array[rows]).to(device) for array in (moves, counted))
        squares = ((scale * model(train.features[rows]) - wanted) * mask).square().sum(dim=1) / mask.sum(dim=1)
        yield (squares + 1e-12).sqrt().mean()

    def predict(test: Examples) -> Floats:
        with torch.no_grad():
            predicted = model(test.features).cpu().numpy().reshape(test.values.shape)
        return quantizer.dimensions.within_range(test.last + scale * quantizer.unit * predicted)

    fit(model, losses, options, label)
    return predict
