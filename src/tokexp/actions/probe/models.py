"""The probe's policy, and the regression that stands beside it. They read the features in the same way."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tokexp.actions.quantizers.chunks import Floats
from tokexp.probing.training import output_layer

_PLACES = 256  # later ids share the last place's embedding
_FARTHEST = 5  # in standard deviations: a feature that hardly varies in training must not swamp the others later
_NOISE = 0.05  # on the features in training, or a few episodes are learned by heart
_SKIP = 0.3

Memory = tuple[Tensor, Tensor]


class Observer(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, features: Floats, width: int) -> None:
        super().__init__()
        deviation = features.std(axis=0)
        is_constant = deviation <= 1e-9 * np.abs(features).max(axis=0)
        self.register_buffer("mean", torch.tensor(features.mean(axis=0), dtype=torch.float32))
        self.register_buffer("deviation", torch.tensor(np.where(is_constant, np.inf, deviation), dtype=torch.float32))
        wide = 3 * width
        self.layers = nn.Sequential(
            nn.Linear(features.shape[1], wide), nn.GELU(), nn.Linear(wide, wide), nn.GELU(), nn.Linear(wide, width)
        )

    def forward(self, features: Floats) -> Tensor:
        raw = torch.tensor(features, dtype=torch.float32, device=self.mean.device)
        inputs = ((raw - self.mean) / self.deviation).clamp(-_FARTHEST, _FARTHEST)
        if torch.is_grad_enabled():
            inputs = inputs + _NOISE * torch.randn(inputs.shape).to(inputs.device)
        observed: Tensor = self.layers(inputs)
        return observed


class Policy(nn.Module):
    """An LSTM, whose cost for an id is the same in a chunk of 5 ids and in one of 1,000."""

    def __init__(self, features: Floats, ids: NDArray[np.int32], vocab_size: int, width: int) -> None:
        super().__init__()
        self.observer = Observer(features, width)  # first, so that a seed starts it alike for every vocabulary
        self.core = nn.LSTM(width, width, num_layers=1 + width // 256, batch_first=True)
        self.start = vocab_size  # an input only
        self.places, self.tokens = nn.Embedding(_PLACES, width), nn.Embedding(vocab_size + 1, width)
        self.head = nn.Sequential(nn.LayerNorm(width), output_layer(width, ids, vocab_size))
        with torch.no_grad():
            self.places.weight *= 0.5
            self.tokens.weight *= 0.5
            for name, bias in self.core.named_parameters():
                if name.startswith("bias_hh"):
                    bias[width : 2 * width] = 1  # the forget gate starts open

    def forward(
        self, observed: Tensor, previous: Tensor, first: int = 0, memory: Memory | None = None
    ) -> tuple[Tensor, Memory]:
        """What `head` turns into the logits of the id after each of `previous`, whose places count from `first`."""
        places = torch.arange(first, first + previous.shape[1], device=previous.device).clamp(max=_PLACES - 1)
        inputs = self.tokens(previous) + self.places(places) + observed[:, None]
        outputs, after = self.core(inputs, memory)
        return outputs + _SKIP * inputs, after

    def loss(self, features: Floats, ids: NDArray[np.int32], lengths: NDArray[np.int64]) -> Tensor:
        """In nats, summed over the chunks, whose ids lie back to back."""
        observed = self.observer(features)
        targets = torch.from_numpy(ids).to(observed.device, torch.int64)
        is_id = torch.from_numpy(np.arange(lengths.max()) < lengths[:, None]).to(observed.device)
        padded = torch.full(is_id.shape, self.start, device=observed.device).masked_scatter(is_id, targets)
        hidden, _ = self(observed, nn.functional.pad(padded[:, :-1], (1, 0), value=self.start))
        hidden = hidden.flatten(0, 1).index_select(0, is_id.flatten().nonzero()[:, 0])
        return nn.functional.cross_entropy(self.head(hidden), targets, reduction="sum")


def regressor(features: Floats, outputs: int, width: int) -> nn.Sequential:
    """It starts as holding the last action."""
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(Observer(features, width), last)
