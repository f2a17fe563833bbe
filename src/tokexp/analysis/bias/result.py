"""The tables of a bias estimate."""

from dataclasses import dataclass

import polars as pl

from tokexp.analysis.evaluation import Metrics

RULES = pl.Schema(
    {
        "token": pl.Int64(),
        "in_vocabulary": pl.Boolean(),
        "occurrences": pl.Int64(),
        "mean_logprob": pl.Float64(),
        "used": pl.Boolean(),
        "text": pl.String(),
    }
)

FITS = pl.Schema(
    {
        "kind": pl.String(),  # main, window or placebo
        "cutoff": pl.Int64(),
        "window": pl.Int64(),
        "estimate": pl.Float64(),
        "stderr": pl.Float64(),
        "intercept": pl.Float64(),
        "slope": pl.Float64(),
        "rules_in": pl.Int64(),
        "rules_out": pl.Int64(),
        "reason": pl.String(),
        "approximate": pl.Boolean(),  # Set-BPE: the parents need not be neighbours in the ids
    }
)


@dataclass(frozen=True)
class Estimate:
    rules: pl.DataFrame  # those that the filter kept
    fits: pl.DataFrame  # the main one first
    warning: str | None = None  # why the figure may not mean what it seems to

    @property
    def metrics(self) -> Metrics:
        main = self.fits.row(0, named=True)
        return {
            "analysis/bias": main["estimate"],
            "analysis/bias_stderr": main["stderr"],
            "analysis/bias_reason": main["reason"],
            "analysis/bias_rules_in": main["rules_in"],
            "analysis/bias_rules_out": main["rules_out"],
            "analysis/bias_approximate": main["approximate"],
        } | ({"analysis/bias_warning": self.warning} if self.warning else {})
