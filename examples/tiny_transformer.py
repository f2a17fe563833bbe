"""Train a tiny transformer on tokexp's shards, and score the held-out ids for `tokexp bias`.

    tokexp tokenize RUN @train shards/train
    tokexp tokenize RUN @test shards/test
    python examples/tiny_transformer.py shards/train shards/test transformer.parquet
    tokexp bias RUN transformer.parquet

It needs PyTorch (the `torch` extra). It shows the plumbing: a model this small is no evidence about a large one.
"""

import argparse
import itertools

import numpy as np
import polars as pl
import torch
from torch import nn

import tokexp


class Transformer(nn.Module):
    def __init__(self, vocab_size: int, longest: int, width: int) -> None:
        super().__init__()
        self.start = vocab_size  # an input only, so that a record's first id gets a score too
        self.tokens = nn.Embedding(vocab_size + 1, width)
        self.positions = nn.Embedding(longest, width)
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """The log probability of each id, given those before it. Padding comes last, so no id attends to it."""
        length = ids.shape[1]
        inputs = nn.functional.pad(ids[:, :-1], (1, 0), value=self.start)
        mask = nn.Transformer.generate_square_subsequent_mask(length, device=ids.device)
        hidden = self.layers(self.tokens(inputs) + self.positions.weight[:length], mask, is_causal=True)
        return self.head(hidden).log_softmax(-1).gather(-1, ids[..., None])[..., 0]


def unpadded(batch: dict[str, np.ndarray]) -> np.ndarray:
    return np.arange(batch["ids"].shape[1]) < batch["ids_lengths"][:, None]


def train(model: Transformer, options: argparse.Namespace) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=options.steps, pct_start=0.1)
    epochs = (
        tokexp.batches(options.train, max_tokens=options.max_tokens, order="by_length", seed=epoch)
        for epoch in itertools.count()
    )
    for step, batch in zip(range(1, options.steps + 1), itertools.chain.from_iterable(epochs), strict=False):
        loss = -model(torch.from_numpy(batch["ids"]).to(options.device))[torch.from_numpy(unpadded(batch))].mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: {loss.item():.3f} nats a token", flush=True)


@torch.no_grad()
def score(model: Transformer, options: argparse.Namespace) -> pl.DataFrame:
    tables = []
    for batch in tokexp.batches(options.test, max_tokens=options.max_tokens):
        logprobs = model(torch.from_numpy(batch["ids"]).to(options.device)).cpu().numpy()
        rows, positions = real = np.nonzero(unpadded(batch))
        columns = {"record": batch["record"][rows], "position": positions, "id": batch["ids"][real]}
        tables.append(pl.DataFrame(columns | {"logprob": logprobs[real]}))
    return pl.concat(tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", help="the shards of @train")
    parser.add_argument("test", help="the shards of @test")
    parser.add_argument("scores", help="the Parquet file to write")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--max-tokens", type=int, default=2048, help="in a batch, and so in the longest record")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    vocab_size = tokexp.batches(options.test, max_tokens=options.max_tokens).vocab_size
    model = Transformer(vocab_size, options.max_tokens, options.width).to(options.device)
    train(model, options)
    scores = score(model.eval(), options)
    scores.write_parquet(options.scores)
    print(f"{options.scores}: {len(scores):,} held-out ids, {-scores['logprob'].mean():.3f} nats a token")


if __name__ == "__main__":
    main()
