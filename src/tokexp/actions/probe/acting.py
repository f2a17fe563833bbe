"""From features to chunks: the policy emits ids under the tokenizer's mask, and the tokenizer decodes them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from tokexp.actions.probe.models import Memory, Policy
from tokexp.actions.quantizers.chunks import Floats
from tokexp.actions.tokenizer import ActionTokenizer
from tokexp.corpus import IdSequences, ends_of

_MOST_LOGITS = 2**21


@dataclass(frozen=True)
class Actor:
    policy: Policy
    tokenizer: ActionTokenizer

    def act(
        self, features: Floats, context: Floats, active: NDArray[np.bool_], rng: np.random.Generator | None = None
    ) -> Floats:
        """[chunks, steps, D]: greedy, or sampled with `rng`. The training range stands for a robot's limits."""
        tokenizer, size = self.tokenizer, max(_MOST_LOGITS // self.tokenizer.vocab_size, 1)
        parts = []
        for rows in (slice(start, start + size) for start in range(0, len(features), size)):
            sequences = generate(self.policy, tokenizer, features[rows], active[rows], rng)
            values, _ = tokenizer.decode_chunks(sequences, context[rows], active[rows])
            parts.append(values.reshape(len(sequences), -1, active.shape[1]))
        return tokenizer.quantizer.dimensions.within_range(np.concatenate(parts))


@torch.no_grad()
def generate(
    policy: Policy,
    tokenizer: ActionTokenizer,
    features: Floats,
    active: NDArray[np.bool_],
    rng: np.random.Generator | None = None,
) -> IdSequences:
    assert tokenizer.quantizer.chunk is not None
    cursors = tokenizer.cursors(len(features), tokenizer.quantizer.chunk, active_dims=list(active))
    live, observed = np.arange(len(features)), policy.observer(features)
    chosen = np.full(len(live), policy.start)
    memory: Memory | None = None
    owners: list[NDArray[np.int64]] = []
    ids = []
    while True:
        hidden, memory = policy(observed, torch.from_numpy(chosen[:, None]).to(observed.device), len(owners), memory)
        scores = policy.head(hidden[:, 0]).cpu().numpy()
        if rng is not None:  # with Gumbel noise, the highest score among any set of ids is a sample from that set
            scores -= np.log(rng.standard_exponential(scores.shape, np.float32) + 1e-30)
        cursors.push(chosen := cursors.best(scores))
        owners.append(live)
        ids.append(chosen)
        if not (going := np.flatnonzero(~cursors.done)).size:
            break
        if len(going) < len(live):
            cursors, live, chosen, observed = cursors.select(going), live[going], chosen[going], observed[going]
            memory = memory[0][:, going], memory[1][:, going]
    owner = np.concatenate(owners)
    in_order = np.concatenate(ids)[np.argsort(owner, kind="stable")]
    return IdSequences(in_order.astype(np.int32), ends_of(np.bincount(owner)))
