"""About how many bytes a stage of Set-BPE needs beside its input. Each figure follows from native/set_bpe."""

_WORD = 4  # a token, a row number, a hash or a counter
_TOKEN_BYTES = 300  # its shape in the vocabulary, and its lists in the rule book
_ROW_SET_BYTES = 64  # an empty set of rows
_RULE_BYTES = 120  # in the census, the book, the lists of its two tokens and the heap, with their room to grow
_MOST_RULES = 2**22  # kMostRules
_BITS_PER_TOKEN = 64  # BitRows::repay: up to there, and a few MB beyond, steps are kept as rows of bits
_LEAST_RULES_PER_MERGE = 24


def spatial_corpus(steps: int, cells: int, vocab_size: int) -> int:
    """The larger of two phases, if all steps differ."""
    finding_distinct_steps = (4 + 8) * _WORD * steps  # hash, kind, number and weight; a table a quarter full
    merging = 7 * cells + 4 * _WORD * steps  # a cell has 2 bytes in the grid, and about 5 in its token's set of rows
    return max(finding_distinct_steps, merging + _bit_rows(steps, cells // 4, vocab_size))


def temporal_corpus(live_tokens: int, rows: int, vocab_size: int) -> int:
    """Tokens and the starts of rows are held twice while they are dealt to shards. A set takes up to 2 words a row."""
    return (2 + 2) * _WORD * live_tokens + 2 * _WORD * rows + _bit_rows(rows, live_tokens, vocab_size)


def _bit_rows(rows: int, tokens: int, vocab_size: int) -> int:
    return rows * vocab_size // 8 if rows * vocab_size <= _BITS_PER_TOKEN * tokens else 0


def tables(vocab_size: int, reach: int, shards: int, threads: int) -> int:
    """Each shard counts tokens at 3 * reach + 1 distances in a merge, and each thread at reach + 1 in a census."""
    for_shard = _ROW_SET_BYTES + _WORD * (3 * reach + 1)
    for_thread = _WORD * (reach + 1)
    return vocab_size * (_TOKEN_BYTES + shards * for_shard + threads * for_thread)


def rules(merges: int, followers: int) -> int:
    """For each merge to come, the book stocks about one rule for each token within reach of a token."""
    return _RULE_BYTES * min(merges * max(followers, _LEAST_RULES_PER_MERGE), _MOST_RULES)
