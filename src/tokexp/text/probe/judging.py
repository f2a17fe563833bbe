"""The transformer's bits per byte on held-out text, and its scores for the bias estimate."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokexp.analysis.evaluation import SETS, Metrics
from tokexp.analysis.uncertainty import Estimate
from tokexp.corpus import IdSequences, join_blocks, lengths_of
from tokexp.measure import CURVE, Measured, MeasureInput
from tokexp.probing.batches import cuts_every
from tokexp.probing.measure import held_out, mean_curve, seeds_of
from tokexp.probing.options import ProbeOptions
from tokexp.probing.training import parameter_count, repeatable
from tokexp.text.probe.learning import BYTES_PER_UPDATE, Passages, log_probabilities, train_model
from tokexp.text.tokenizer import TextTokenizer

_HELD_OUT_BYTES = 2**18
_STRETCHES = 32  # of neighbouring passages, which may share a document, for the standard error
_BYTES_PER_SCORED_ID = 40


def run_probe(given: MeasureInput) -> Measured:
    tokenizer, options, documents = given.tokenizer, ProbeOptions.of(given.settings), held_out(given.split)
    assert isinstance(tokenizer, TextTokenizer)
    train = Passages.of(given.split.train, tokenizer, options.updates * BYTES_PER_UPDATE, "the training text")
    tests = {"": Passages.of(documents, tokenizer, _HELD_OUT_BYTES, "the held-out text")}
    for name, own in given.split.sets.items():
        tests[f"{SETS}/{name}/"] = Passages.of(own, tokenizer, _HELD_OUT_BYTES, f"the test set {name}")
    windows = None
    if given.settings.analysis.bias.scorer == "probe":
        records = join_blocks(tokenizer.encode_corpus(documents), _BYTES_PER_SCORED_ID, "Scoring the held-out ids")
        windows = _windows(records, train)

    bits: dict[str, list[NDArray[np.float64]]] = {prefix: [] for prefix in tests}
    curves, work, scores = [], [], np.zeros(len(windows.ids) if windows else 0)
    for number, seed in enumerate(seeds_of(given.settings), start=1):
        with repeatable(seed):
            trained = train_model(train, tests[""], tokenizer.vocab_size, options, seed, f"probe {number}")
            for prefix, test in tests.items():
                nats = -log_probabilities(trained.model, test.sequences)
                bits[prefix].append(_sums(nats, test.sequences.ends) / math.log(2))
            if windows:
                scores += log_probabilities(trained.model, windows) / options.seeds
        curves.append(trained.curve)
        lengths = np.repeat(lengths_of(train.sequences.ends), trained.read)
        work.append([int(train.sizes @ trained.read), int(lengths.sum()), trained.model.training_flops(lengths)])

    metrics: Metrics = {}
    tables = {CURVE: mean_curve(curves)} | ({"scores": pl.DataFrame({"logprob": scores})} if windows else {})
    for prefix, test in tests.items():
        lost, stretch = lost_bytes(test, tokenizer), np.arange(len(test.sizes)) * _STRETCHES // len(test.sizes)
        estimate = Estimate.of(np.array(bits[prefix]) + 8 * lost, stretch, test.sizes)
        metrics |= estimate.metrics(f"{prefix}bits_per_byte")
        tables |= {} if prefix else estimate.tables("bits_per_byte")
        metrics[f"{prefix}lost_share"] = float(lost.sum() / test.sizes.sum())
    metrics |= dict(zip(("train_bytes", "train_tokens", "train_flops"), np.mean(work, axis=0).tolist(), strict=True))
    metrics["parameters"] = parameter_count(trained.model)
    return Measured(metrics, tables)


def _windows(records: IdSequences, train: Passages) -> IdSequences:
    """The same ids, cut to a length that the model has often seen."""
    length = max(int(np.quantile(lengths_of(train.sequences.ends), 0.99)), 1)
    return IdSequences(records.ids, np.union1d(records.ends, cuts_every(records.ends, length, length)))


def lost_bytes(passages: Passages, tokenizer: TextTokenizer) -> NDArray[np.float64]:
    """For each passage, the bytes that an unknown token stands for. Uncharged, a poor vocabulary would look good."""
    ids, ends = passages.sequences.ids, passages.sequences.ends
    if tokenizer.unknown_id is None or tokenizer.unknown_id not in ids:
        return np.zeros(len(ends))

    def ink(texts: list[bytes]) -> NDArray[np.int64]:
        return np.array([len(b"".join(text.split())) for text in texts])

    is_unknown = ids == tokenizer.unknown_id
    spelled = _sums(ink(tokenizer.token_bytes())[ids] * ~is_unknown, ends)
    return np.asarray(np.maximum(ink(passages.text.documents()) - spelled, 0) * (_sums(is_unknown, ends) > 0))


def _sums(values: NDArray[np.generic], ends: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.diff(np.append(0.0, values).cumsum()[ends], prepend=0)
