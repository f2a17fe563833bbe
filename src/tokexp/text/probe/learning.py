"""Training the transformer on a tokenizer's ids, and scoring other ids with it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tokexp import limits
from tokexp.corpus import IdSequences, lengths_of
from tokexp.errors import InputError
from tokexp.probing.batches import affordable, in_runs, take
from tokexp.probing.options import ProbeOptions
from tokexp.probing.training import Point, find_device, fit
from tokexp.text.corpus import Documents, TextBlock
from tokexp.text.probe.model import Transformer
from tokexp.text.probe.sampling import sample_passages
from tokexp.text.tokenizer import TextTokenizer

BYTES_PER_UPDATE = 2048
_CURVE_BYTES = 16_384
_MEMORY_PER_BYTE = 16


@dataclass(frozen=True)
class Passages:
    text: TextBlock
    sequences: IdSequences

    @staticmethod
    def of(documents: Documents, tokenizer: TextTokenizer, budget: int, name: str) -> "Passages":
        text = sample_passages(documents, budget)
        limits.require_memory(len(text.data) * _MEMORY_PER_BYTE, "The probe's text", "Lower probe.updates.")
        sequences = tokenizer.encode_block(text)
        if not len(sequences.ids):
            raise InputError(f"The probe finds no tokens in {name}. Give it more text.")
        return Passages(text, sequences)

    @property
    def sizes(self) -> NDArray[np.int64]:
        return lengths_of(self.text.ends)


@dataclass(frozen=True)
class Trained:
    model: Transformer
    curve: list[Point]  # in bits per byte
    read: NDArray[np.int64]  # how often each passage was


def train_model(
    train: Passages, held_out: Passages, vocab_size: int, options: ProbeOptions, seed: int, label: str
) -> Trained:
    model = Transformer(train.sequences.ids, vocab_size, options.size).to(find_device(options.device))
    sizes, rng = train.sizes, np.random.default_rng(seed)
    read = np.zeros(len(sizes), np.int64)

    def batches() -> Iterator[NDArray[np.int64]]:
        """Made up by bytes, so that each update has the same text for every tokenizer."""
        while True:
            order = rng.permutation(len(sizes))
            for rows in in_runs(order, sizes[order], BYTES_PER_UPDATE):
                read[rows] += 1
                yield rows

    def losses(sequences: IdSequences, rows: NDArray[np.int64], size: int) -> Iterator[Tensor]:
        return (-scores.sum() / (math.log(2) * size) for scores in _in_parts(model, take(sequences, rows)))

    def next_losses(_: int) -> Iterator[Tensor]:
        rows = next(stream)
        return losses(train.sequences, rows, sizes[rows].sum())

    stream = batches()
    watched = np.arange(0, len(held_out.sequences), -(-len(held_out.text.data) // _CURVE_BYTES))
    size = int(held_out.sizes[watched].sum())
    curve = fit(
        model,
        next_losses,
        options,
        label,
        lambda: sum(loss.item() for loss in losses(held_out.sequences, watched, size)),
    )
    return Trained(model, curve, read)


def _in_parts(model: Transformer, sequences: IdSequences) -> Iterator[Tensor]:
    lengths = lengths_of(sequences.ends)
    if (rows := np.flatnonzero(lengths)).size:
        for part in affordable(rows, lengths[rows], model.start):
            yield model(take(sequences, part))


@torch.no_grad()
def log_probabilities(model: Transformer, sequences: IdSequences) -> NDArray[np.float64]:
    # One array, since small tensors that are kept between large ones would pin the freed memory of those.
    scores, done = np.empty(len(sequences.ids)), 0
    for part in _in_parts(model, sequences):
        scores[done : done + len(part)] = part.cpu().numpy()
        done += len(part)
    return scores
