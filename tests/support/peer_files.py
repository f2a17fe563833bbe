"""Texts and files for comparing tokexp with tokenizers and tiktoken."""

import json
import random

import tiktoken
from tiktoken.load import load_tiktoken_bpe

SAMPLES = [
    "The robot's arm didn't move; we'll try again. IT'S 1234567 steps, they'RE done.",
    "机器人的手臂没有动，我们再试一次。第１２３步",
    "family 👩‍👩‍👧 flag 🇫🇷 thumbs 👍🏽👍🏽 café cafe\u0301 x² ½",
    "def f(x):\n\tif x <= 10:\n        return {'a': [1, 2]}  # </s> <unk>\n",
    "one\r\ntwo\r\n\r\nthree \r\n",
    "   runs  of \t\t white\u00a0space\u3000\u2003 \x1c\x1f\x85 \n\n\n   ",
    "▁marks▁ ▁ ▁▁ <s> <pad><unk> <|end|> \x00\x7f aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
    " ",
    "\n",
    "",
]

CL100K_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)


def mixtures(count, seed, extra=()):
    """The samples, then random scraps of them put together."""
    chance = random.Random(seed)
    whole = "".join(SAMPLES)

    def scrap():
        start = chance.randrange(len(whole))
        return chance.choice([whole[start : start + chance.randint(1, 12)], " ", *extra])

    return SAMPLES + ["".join(scrap() for _ in range(chance.randint(1, 12))) for _ in range(count)]


def peer_ids(peer, texts):
    return [peer.encode(text, add_special_tokens=False).ids for text in texts]


def load_tiktoken(path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")  # it would otherwise serve an older file of the same name
    arguments = json.loads(path.with_name(f"{path.name}.json").read_text())
    return tiktoken.Encoding("exported", mergeable_ranks=load_tiktoken_bpe(str(path)), **arguments)
