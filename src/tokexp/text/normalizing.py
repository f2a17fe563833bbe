"""NFC and NFKC, by the tables of Unicode 9 that Hugging Face's tokenizers has, whatever this Python's are."""

import re
import unicodedata
from typing import Literal

from tokexp.text.corpus import Documents, TextBlock
from tokexp.text.options import Normalizer

# Those that Unicode 10 to 15.1 added and that normalising would touch. Unicode never changes how older characters
# normalise, so leaving these as they are gives the older tables.
_LATER = (
    "7FD 898-89F 8CA-8D3 9FE C3C D3B-D3C EBA 1715 1ABF-1ACE 1DF6-1DFA 32FF A7F2-A7F4 A82C AB69 10781-10785 10787-107B0 "
    "107B2-107BA 10D24-10D27 10EAB-10EAC 10EFD-10EFF 10F46-10F50 10F82-10F85 11070 1133B 1145E 11839-1183A 11930 11938 "
    "1193D-1193E 11943 119E0 11A34 11A47 11A99 11D42 11D44-11D45 11D97 11F41-11F42 16FF0-16FF1 1E030-1E06D 1E08F "
    "1E130-1E136 1E2AE 1E2EC-1E2EF 1E4EC-1E4EF 1F16C 1FBF0-1FBF9"
)
_LEFT_ALONE = re.compile("([" + re.sub(r"(\w+) ?", lambda code: chr(int(code[1], 16)), _LATER) + "])")
_FORMS: dict[Normalizer, Literal["NFC", "NFKC"]] = {"nfc": "NFC", "nfkc": "NFKC"}


def normalize(text: str, normalizer: Normalizer | None) -> str:
    if normalizer is None or (result := unicodedata.normalize(_FORMS[normalizer], text)) == text:
        return text
    parts = _LEFT_ALONE.split(text)
    if len(parts) == 1:
        return result
    parts[::2] = [unicodedata.normalize(_FORMS[normalizer], part) for part in parts[::2]]
    return "".join(parts)


def normalize_block(block: TextBlock, normalizer: Normalizer | None) -> TextBlock:
    """The block's documents must be whole."""
    if normalizer is None or unicodedata.is_normalized(_FORMS[normalizer], block.data.decode()):
        return block
    return TextBlock.of([normalize(data.decode(), normalizer).encode() for data in block.documents()])


def normalize_documents(documents: Documents, normalizer: Normalizer | None) -> Documents:
    return documents if normalizer is None else documents.rewritten(lambda block: normalize_block(block, normalizer))
