"""How Hugging Face's files, after GPT-2's, write bytes: each as one visible character."""

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]  # these stand for themselves
_OTHERS = sorted(set(range(256)) - set(_VISIBLE))
_CODE_OF = {byte: byte for byte in _VISIBLE} | {byte: 256 + index for index, byte in enumerate(_OTHERS)}
_BYTE_OF = {chr(code): byte for byte, code in _CODE_OF.items()}


def to_visible(token: bytes) -> str:
    return token.decode("latin-1").translate(_CODE_OF)


def from_visible(text: str) -> bytes:
    """Empty if the text has a character that stands for no byte."""
    try:
        return bytes(map(_BYTE_OF.__getitem__, text))
    except KeyError:
        return b""
