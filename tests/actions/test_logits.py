import numpy as np
import pytest

from support.actions import CHUNK, trained
from tokexp.errors import InputError
from tokexp.tokenizer.sampling import ActionLogitsProcessor, Placement

pytestmark = pytest.mark.slow
MODEL_IDS, END, START = 500, 1, 3


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def masking(tokenizer, start=START):
    placement = Placement.descending(tokenizer.vocab_size, MODEL_IDS, skip=128)
    return ActionLogitsProcessor(tokenizer.cursor(CHUNK), placement, start=start, end=END), placement


@pytest.mark.parametrize("how", [{"do_sample": True}, {"num_beams": 3, "num_return_sequences": 3}])
def test_whatever_a_model_generates_is_one_whole_chunk(torch, how):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    config = GPT2Config(vocab_size=MODEL_IDS + 12, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=END)
    model, tokenizer = GPT2LMHeadModel(config).eval(), trained("compact", "set_bpe")
    mask, placement = masking(tokenizer)
    for _ in range(2):  # one serves many calls
        prompts = torch.randint(2, MODEL_IDS, (4, START))
        rows = model.generate(prompts, logits_processor=[mask], max_new_tokens=300, pad_token_id=END, **how)
        for row in rows[:, START:].tolist():
            assert tokenizer.cursor(CHUNK).extend(placement.from_model(row[: row.index(END)])).done


def test_the_mask_is_the_cursors_for_rows_in_any_order(torch):
    tokenizer, random = trained("delta", "set_bpe"), np.random.default_rng(0)
    mask, placement = masking(tokenizer, start=0)
    rows = torch.zeros((3, 0), dtype=torch.long)
    while END not in rows:
        scores = torch.tensor(random.normal(size=(3, MODEL_IDS)), dtype=torch.bfloat16)
        masked = mask(rows, scores)
        assert torch.equal(masked, masking(tokenizer, start=0)[0](rows, scores))
        for row, before, after in zip(rows.tolist(), scores, masked, strict=True):
            allowed = placement.mask(tokenizer.allowed_next(placement.from_model(row), CHUNK))
            allowed[END] = not allowed.any()
            assert torch.equal(after, before.masked_fill(~torch.tensor(allowed), -np.inf))
        rows = torch.cat([rows, masked.argmax(dim=1, keepdim=True)], dim=1)[random.integers(3, size=3)]


def test_a_dead_beam_goes_on_but_a_wrong_start_is_refused(torch):
    tokenizer, scores = trained("delta", "set_bpe"), torch.zeros((1, MODEL_IDS))
    mask, placement = masking(tokenizer)
    with pytest.raises(InputError, match="Set start"):
        mask(torch.full((1, START + 1), 7), scores)
    for length in (START, START + 1):
        assert mask(torch.full((1, length), 7), scores).isfinite().any()
    with pytest.raises(InputError, match="resize_token_embeddings"):
        mask(torch.full((1, START), 7), scores[:, :-1])
    with pytest.raises(InputError, match="no action token"):
        ActionLogitsProcessor(tokenizer.cursor(CHUNK), placement, start=0, end=placement.to_model([0])[0])
