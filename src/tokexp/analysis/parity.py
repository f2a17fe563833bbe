"""How evenly a tokenizer treats test sets that say the same thing."""

from collections.abc import Sequence

from tokexp.analysis.evaluation import Metrics


def parity(tokens: Sequence[int]) -> Metrics:
    """From each set's token count. The Gini coefficient is the mean difference of two sets over twice the mean."""
    ordered, count = sorted(tokens), len(tokens)
    differences = sum((2 * rank - count + 1) * size for rank, size in enumerate(ordered))
    return {
        "gini": differences / (count * sum(ordered)) if ordered[-1] else None,
        "worst": ordered[-1] / ordered[0] if ordered[0] else None,
    }
