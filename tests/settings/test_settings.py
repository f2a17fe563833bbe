import pytest

from tokexp import InputError
from tokexp.compose import choice_values, make_settings
from tokexp.settings.flat import amend, changed_from_defaults


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"vocabsize": 3}, "Did you mean vocab_size"),
        ({"tolerance": 0.1}, "Did you mean quantizer.tolerance"),
        ({"data.pth": "x"}, "Did you mean data.path"),
        ({"tokenizer": "setbpe"}, "Did you mean set_bpe"),
        ({"vocab_size": 0}, "vocab_size=0 .* greater than or equal to 1"),
        ({"vocab_size": 10**7}, "less than or equal to 4000000"),
        ({"data.holdout": 1}, "data.holdout=1 .* less than 1"),
        ({"quantizer.tolerance": float("nan")}, "quantizer.tolerance=nan"),
        ({"wandb.mode": "off"}, "'online', 'offline' or 'disabled'"),
        ({"wandb.tags": "a"}, r"wandb.tags=\[a\]"),
        ({"tokenizer": "byte"}, "cannot read data=demo. Use tokenizer=set_bpe"),
        ({"quantizer": "dct"}, "Set data.chunk"),
        ({"data.path": "x.npz"}, "Add data=actions"),
    ],
)
def test_a_mistake_names_its_fix(overrides, message):
    with pytest.raises(InputError, match=message):
        make_settings(overrides)


def test_defaults_follow_the_family():
    lookaheads = [make_settings({"tokenizer": name}).lookahead for name in ("set_bpe", "flat_bpe", "rollout")]
    assert lookaheads == [8, None, 100]
    assert make_settings({"data": "demo_text"}).tokenizer.name == "byte"


def test_a_change_of_family_keeps_only_what_the_user_chose():
    subword = make_settings({"data": "demo_text", "tokenizer": "subword", "tokenizer.phrase_from": 300})
    changed = amend(subword, {"tokenizer": "rollout"}, changed_from_defaults(subword), choice_values)
    assert changed == make_settings({"data": "demo_text", "tokenizer": "rollout", "tokenizer.phrase_from": 300})
