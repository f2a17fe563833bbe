"""What every text family stores beside its vocabulary: special tokens, their roles, and the normalizer."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Self

from pydantic import BaseModel, Field, ValidationError

from tokexp.bundle import Bundle
from tokexp.errors import InputError
from tokexp.settings import Settings
from tokexp.text.options import Normalizer, VocabularyOptions


class Conventions(BaseModel):
    special_tokens: list[Annotated[str, Field(min_length=1)]]  # tokenizer.special_tokens: they follow the vocabulary
    roles: dict[str, str] = {}  # bos, eos and pad, each with its token's text
    normalizer: Normalizer | None = None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        options = VocabularyOptions.of(settings)
        return cls(special_tokens=options.special_tokens, roles=options.roles, normalizer=options.normalizer)

    @classmethod
    def stored(cls, alphabet: Bundle) -> Self:
        try:
            return cls.model_validate(alphabet.values)
        except ValidationError:
            raise InputError(
                "The tokenizer's normalizer, roles or special tokens are damaged. Restore the run folder from a copy."
            ) from None

    def ids_from(self, first: int) -> dict[str, int]:
        return {text: token for token, text in enumerate(self.special_tokens, start=first)}


def check_roles(settings: Settings, reserved: Iterable[str] = ()) -> None:
    """Before training, for a family whose special tokens are known by then."""
    options = VocabularyOptions.of(settings)
    role_ids(options.roles, dict.fromkeys([*options.special_tokens, *reserved], 0))


def role_ids(roles: Mapping[str, str], special: Mapping[str, int]) -> dict[str, int]:
    for role, text in roles.items():
        if text not in special:
            near = difflib.get_close_matches(text, special, n=3)
            such_as = f", such as {' or '.join(near)}" if near else ""
            raise InputError(
                f"tokenizer.{role}={text} is no special token. Name one{such_as}, "
                f"or add it: 'tokenizer.special_tokens=[\"{text}\"]'."
            )
    return {role: special[text] for role, text in roles.items()}
