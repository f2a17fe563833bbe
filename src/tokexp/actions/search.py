"""`encoder=search`: states the quantizer's promise in the terms of the native search."""

from tokexp import limits
from tokexp._native import actions as native
from tokexp.actions.families.cells import CellTokenizer
from tokexp.actions.options import EncoderSettings
from tokexp.actions.quantizers.chunks import Chunks
from tokexp.actions.quantizers.quantizer import Quantizer
from tokexp.corpus import IdSequences, lengths_of

_BYTES_PER_CELL = 128


class ActionSearch:
    def __init__(
        self, quantizer: Quantizer, cells: CellTokenizer, encoder: EncoderSettings, margin: float | None = None
    ) -> None:
        self._quantizer, self._cells = quantizer, cells
        options, goal = quantizer.settings, quantizer.transform.search_goal(encoder)
        assert goal is not None and quantizer.alphabet is not None
        margin = goal.margin if margin is None else margin
        stride = {"grid": 0, "by_dimension": 1}.get(options.layout, quantizer.width)
        period = (quantizer.chunk or 0) if options.layout == "by_dimension" else 0
        self._search = native.Search(
            cells.shapes, quantizer.alphabet, goal.order, goal.radius, goal.weight, stride, period, encoder.beam, margin
        )

    def encode(self, chunks: Chunks) -> IdSequences:
        quantizer, threads = self._quantizer, limits.thread_count(self._cells.threads)
        longest = int(lengths_of(chunks.ends).max()) * quantizer.width
        needed = longest * _BYTES_PER_CELL * min(threads, len(chunks.ends))
        limits.require_memory(needed, "Searching this episode", "Set data.chunk, or use encoder=merges.")
        levels, residuals = quantizer.transform.levels(chunks)
        cells = quantizer.spell(levels, chunks)
        plain = self._cells.encode_cells(cells)
        if quantizer.line and self._cells.tokens_are_runs:  # that search chooses where the zeros begin
            cells = quantizer.spell(levels, chunks, trim=False)
        residuals = quantizer.layout.arrange(residuals)
        ends = chunks.ends * quantizer.layout.rows_per_step
        return IdSequences(*self._search.run(cells.values, cells.ends, residuals, ends, plain.ids, plain.ends, threads))
