"""Where the random numbers come from: Philox's key and counter, and fresh draws."""

import numpy as np
import pytest

import softly

# With so many equal logits, a token is the first 12 bits of the draw.
FLAT = np.zeros((2, 3, 4096), np.float32)
WORD = 2**32 - 1


def philox(key, counter):
    keys = [key & WORD, key >> 32 & WORD]
    for _ in range(10):
        low, high = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [
            high >> 32 ^ counter[1] ^ keys[0],
            high & WORD,
            low >> 32 ^ counter[3] ^ keys[1],
            low & WORD,
        ]
        keys = [(keys[0] + 0x9E3779B9) & WORD, (keys[1] + 0xBB67AE85) & WORD]
    return counter


def token(seed, step, row):
    return philox(int(seed), [int(step) & WORD, int(step) >> 32 & WORD, row, 0])[0] >> 20


def test_the_reference_gives_philoxs_published_answer():
    assert philox(0, [0] * 4) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize(
    "number", [0, -1, 2**32 + 5, -(2**63), 2**63 - 1, 2**63, 2**64 - 1, np.uint64(2**63 + 9)]
)
def test_seeds_and_steps_use_all_64_bits(number):
    for seed, step in [(number, 3), (3, number)]:
        tokens = softly.sample(FLAT, seed=seed, step=step)
        assert tokens.ravel().tolist() == [token(seed, step, row) for row in range(6)]


def test_a_seed_for_each_row_makes_its_slot_irrelevant():
    seeds, steps = np.arange(6) - 2**40, np.arange(6, dtype=np.int32) * 7
    tokens = softly.sample(FLAT, seed=seeds.reshape(2, 3), step=steps.reshape(2, 3))
    assert tokens.ravel().tolist() == [token(seed, step, 0) for seed, step in zip(seeds, steps, strict=True)]


def test_rows_are_counted_among_those_that_share_a_seed():
    tokens = softly.sample(FLAT, seed=[[8], [9]], step=1)
    assert tokens.tolist() == [[token(seed, 1, row) for row in range(3)] for seed in (8, 9)]


def test_without_a_seed_every_call_and_row_draws_anew():
    first, second = softly.sample(FLAT), softly.sample_details(FLAT).tokens
    assert not np.array_equal(first, second)
    assert len(set(first.ravel())) > 1


def test_fresh_draws_from_tensors_follow_manual_seed():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(FLAT)

    def draws(seed):
        torch.manual_seed(seed)
        return [softly.sample(x).tolist(), softly.sample_details(x).tokens.tolist()]

    first, second = draws(1)
    assert first != second
    assert first[0] != first[1]
    assert draws(1) == [first, second] != draws(2)


@pytest.mark.parametrize("draw", [{"uniform": 0.5}, {"seed": 1, "step": 0}])
def test_a_given_draw_leaves_pytorchs_generator_alone(draw):
    torch = pytest.importorskip("torch")
    before = torch.get_rng_state()
    softly.sample(torch.from_numpy(FLAT), **draw)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_part_of_a_batch_draws_what_the_whole_would_if_its_rows_are_numbered(backend):
    x = np.zeros((6, 3, 5000), np.float32)
    drafts, settings = np.zeros((6, 2), np.int64), {"seed": 3, "step": 1, "backend": backend}
    whole = softly.sample(x[:, 0], **settings)
    assert softly.sample(x[4:, 0], row=[4, 5], **settings).tolist() == whole[4:].tolist()
    other = x[:, :2] + np.eye(1, 5000, dtype=np.float32) * 9
    whole = softly.verify_draft(x, drafts, other, **settings).tokens
    part = softly.verify_draft(x[4:], drafts[4:], other[4:], row=[4, 5], **settings).tokens
    assert part.tolist() == whole[4:].tolist() != whole[:2].tolist()
    with pytest.raises(ValueError, match="row is given without seed"):
        softly.sample(x[4:, 0], row=[4, 5])
