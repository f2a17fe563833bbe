"""All that makes a tokenizer beside its merge table, in a form that can be stored."""

from dataclasses import dataclass
from typing import Any

from tokexp.bundle import Bundle
from tokexp.merges import Merges, MergeTable
from tokexp.tokenizer.base import Tokenizer
from tokexp.tokenizer.registry import find_atomizer


@dataclass(frozen=True)
class TokenizerParts:
    atomizer: str
    alphabet: Bundle
    cutoff: int
    quantizer: Bundle | None  # for real-valued actions
    encoder: dict[str, Any]  # the keys of that group, which the quantizer reads

    def build(self, merges: Merges, threads: int | None = None) -> Tokenizer:
        """`merges` may go on past the cutoff."""
        table = MergeTable.of(merges)
        tokenizer = find_atomizer(self.atomizer).build(self.alphabet, table.filter(table.token < self.cutoff))
        if self.quantizer is not None:
            tokenizer = tokenizer.behind(self.quantizer, self.encoder)
        tokenizer.threads = threads
        return tokenizer

    def to_bundle(self) -> Bundle:
        head = Bundle({"atomizer": self.atomizer, "cutoff": self.cutoff, "encoder": self.encoder})
        quantizer = {} if self.quantizer is None else {"quantizer": self.quantizer}
        return Bundle.nest(tokenizer=head, alphabet=self.alphabet, **quantizer)

    @staticmethod
    def from_bundle(bundle: Bundle) -> "TokenizerParts":
        head = bundle.part("tokenizer").values
        if type(head["cutoff"]) is not int:
            raise ValueError(f"its cutoff is {head['cutoff']!r}")
        return TokenizerParts(
            head["atomizer"],
            bundle.part("alphabet"),
            head["cutoff"],
            bundle.part("quantizer") if "quantizer" in bundle.values else None,
            head["encoder"],
        )
