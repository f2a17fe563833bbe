"""Tensors as training code has them give what their values give as arrays."""

from functools import partial

import numpy as np
import pytest

import tokexp
from tokexp.arrays import as_array
from tokexp.tokenizer.sampling import Placement

pytestmark = pytest.mark.slow  # importing PyTorch is

# bfloat16 holds these exactly.
EPISODES = np.random.default_rng(0).integers(-2, 3, (6, 20, 3)).cumsum(axis=1).astype(np.float32) / 4


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def with_gradients(torch, array, dtype=None):
    return torch.tensor(array, dtype=dtype, requires_grad=True) * 1


FORMS = {
    "bfloat16": lambda torch, array: torch.tensor(array, dtype=torch.bfloat16),
    "gradients": with_gradients,
    "both": lambda torch, array: with_gradients(torch, array, torch.bfloat16),
    "list": lambda torch, array: list(with_gradients(torch, array, torch.bfloat16)),
    "nested lists": lambda torch, array: [tuple(row) for row in with_gradients(torch, array)],
}


@pytest.fixture(scope="module")
def tokenizer():
    return tokexp.train(EPISODES, vocab_size=200)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_actions_and_contexts(torch, tokenizer, form):
    form = partial(form, torch)
    past, chunks = EPISODES[:, :5], EPISODES[:, 5:]
    batch = tokenizer.encode_batch(chunks, context=past)
    decoded = tokenizer.decode_batch(batch, context=past)
    assert tokenizer.encode_batch(form(chunks), context=form(past)) == batch
    assert tokenizer.encode(form(chunks[0]), context=form(past[0])) == batch[0]
    assert np.array_equal(tokenizer.decode_batch(map(torch.tensor, batch), context=form(past)), decoded)
    assert np.array_equal(tokenizer.decode(list(torch.tensor(batch[0])), context=form(past[0])), decoded[0])
    assert tokexp.train(form(EPISODES), vocab_size=200).merges.equals(tokenizer.merges)


def test_ids_and_masks(torch, tokenizer):
    ids = tokenizer.encode(EPISODES[0])
    allowed = tokenizer.allowed_next(ids[:2], 20)
    cursor = tokenizer.cursor(20, active_dims=torch.ones(3, dtype=torch.bool)).extend(torch.tensor(ids[:1]))
    cursor.push(torch.tensor(ids[1]))
    assert np.array_equal(cursor.allowed(), allowed)
    placement = Placement.appended(tokenizer.vocab_size, 10)
    assert np.array_equal(placement.mask(with_gradients(torch, allowed, torch.bfloat16)), placement.mask(allowed))
    assert placement.from_model(torch.tensor(ids) + 10) == ids
    with pytest.raises(tokexp.InputError, match="integer ids"):
        tokenizer.decode(with_gradients(torch, ids, torch.bfloat16))  # it would have rounded the ids above 256


def test_no_digit_is_lost_and_the_gradients_stay(torch):
    tensor = torch.tensor([1 + 2**-40], dtype=torch.float64, requires_grad=True)
    assert as_array(tensor, "x").tolist() == [1 + 2**-40] and tensor.requires_grad
    assert as_array(torch.tensor([2.0**100], dtype=torch.bfloat16), "x").tolist() == [2.0**100]


def test_what_is_no_array_is_named(torch):
    with pytest.raises(tokexp.InputError, match="The chunk is ragged"):
        as_array([with_gradients(torch, [1.0]), with_gradients(torch, [1.0, 2.0])], "The chunk")
    with pytest.raises(tokexp.InputError, match="The chunk does not convert"):
        as_array(torch.eye(2).to_sparse(), "The chunk")
