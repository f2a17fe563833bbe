"""Training compression after each merge."""

import polars as pl


def compression_curve(merges: pl.DataFrame, corpus_atoms: int) -> pl.DataFrame:
    """It describes this run's prefixes, which a smaller run need not learn. Imported merges have no gains, so none."""
    tokens = corpus_atoms - pl.col("gain").cum_sum()
    return (merges.clear() if merges["gain"].has_nulls() else merges).select(
        vocab_size=pl.col("token") + 1, tokens=tokens, compression=corpus_atoms / tokens
    )
