"""A small causal transformer. Ids lie back to back, and are padded only for attention."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tokexp.corpus import IdSequences, ends_of, lengths_of, starts_of
from tokexp.probing.batches import runs_of
from tokexp.probing.training import output_layer
from tokexp.text.probe.sampling import PASSAGE_BYTES

_HEAD_WIDTH = 32
_ROW_IDS = 64  # short sequences share a row of the attention, under a mask that keeps them apart


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Tensor, slots: Tensor, visible: Tensor) -> Tensor:
        rows, length, width = len(visible), visible.shape[-1], hidden.shape[1]
        padded = hidden.new_zeros(rows * length, 3 * width).index_copy(0, slots, self.project(hidden))
        query, key, value = padded.view(rows, length, 3, -1, _HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, visible)
        hidden = hidden + self.join(attended.transpose(1, 2).reshape(-1, width).index_select(0, slots))
        output: Tensor = hidden + self.feed(hidden)
        return output


class Transformer(nn.Module):
    def __init__(self, ids: NDArray[np.int32], vocab_size: int, width: int) -> None:
        super().__init__()
        # These come first, so that a seed starts them alike for every vocabulary.
        self.blocks = nn.ModuleList(_Block(width) for _ in range(2 + width // 256 * 2))
        self.start = vocab_size  # an input only, so that a sequence's first id gets a score too
        self.places, self.tokens = nn.Embedding(PASSAGE_BYTES, width), nn.Embedding(vocab_size + 1, width)
        self.head = nn.Sequential(nn.LayerNorm(width), output_layer(width, ids, vocab_size))
        with torch.no_grad():
            self.places.weight *= 0.1
            self.tokens.weight *= 0.3

    def forward(self, sequences: IdSequences) -> Tensor:
        """The natural log of each id's probability, given those before it in its sequence."""
        lengths, count = lengths_of(sequences.ends), len(sequences.ids)
        owner = np.repeat(np.arange(len(lengths)), lengths)
        places = np.arange(count) - starts_of(sequences.ends)[owner]
        row = runs_of(lengths, _ROW_IDS)[owner]
        filled = np.bincount(row)
        slots = row * filled.max() + np.arange(count) - starts_of(ends_of(filled))[row]
        owners = np.full((len(filled), 1, filled.max()), -1)
        owners.flat[slots] = owner
        visible = np.tril(owners[..., None] == owners[..., None, :])

        def put(array: NDArray[np.generic]) -> Tensor:
            return torch.from_numpy(array).to(self.places.weight.device)

        ids = sequences.ids.astype(np.int64)
        previous = np.where(places == 0, self.start, np.roll(ids, 1))
        hidden = self.tokens(put(previous)) + self.places(put(np.minimum(places, PASSAGE_BYTES - 1)))
        for block in self.blocks:
            hidden = block(hidden, put(slots), put(visible))
        return -nn.functional.cross_entropy(self.head(hidden), put(ids), reduction="none")

    def training_flops(self, lengths: NDArray[np.int64]) -> int:
        """Of one pass forward and back: 6 an id for each weight of a matrix, and 12 a pair for each attending width."""
        weights = sum(layer.weight.numel() for layer in self.modules() if isinstance(layer, nn.Linear))
        pairs = int((lengths * (lengths + 1) // 2).sum())
        return 6 * weights * int(lengths.sum()) + 12 * len(self.blocks) * self.places.embedding_dim * pairs
