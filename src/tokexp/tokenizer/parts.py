"""All that makes a tokenizer beside its merge table, in a form that can be stored."""

from dataclasses import dataclass

from tokexp.bundle import Bundle
from tokexp.merges import Merges, MergeTable
from tokexp.settings.quantizer import EncoderSettings
from tokexp.tokenizer.base import Tokenizer
from tokexp.tokenizer.registry import find_atomizer


@dataclass(frozen=True)
class TokenizerParts:
    atomizer: str
    alphabet: Bundle
    cutoff: int
    quantizer: Bundle | None  # for real-valued actions
    encoder: EncoderSettings

    def build(self, merges: Merges, threads: int | None = None) -> Tokenizer:
        """`merges` may go on past the cutoff."""
        table = MergeTable.of(merges)
        tokenizer = find_atomizer(self.atomizer).build(self.alphabet, table.filter(table.token < self.cutoff))
        tokenizer.threads = threads
        if self.quantizer is not None:
            from tokexp.actions.families.cells import CellTokenizer
            from tokexp.actions.tokenizer import build_action_tokenizer

            if not isinstance(tokenizer, CellTokenizer):
                raise TypeError(f"the atomizer {self.atomizer} takes no quantized actions")
            tokenizer = build_action_tokenizer(self.quantizer, tokenizer, self.encoder)
            tokenizer.threads = threads
        return tokenizer

    def to_bundle(self) -> Bundle:
        head = Bundle({"atomizer": self.atomizer, "cutoff": self.cutoff, "encoder": self.encoder.model_dump()})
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
            EncoderSettings.model_validate(head["encoder"]),
        )
