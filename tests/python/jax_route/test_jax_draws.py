"""JAX's keys seed the sampler, and no traced program repeats a draw by accident."""

import numpy as np
import pytest

import softly
from support import logits

jax = pytest.importorskip("jax")

FLAT = np.zeros((4, 100000), np.float32)


def test_a_key_draws_as_its_64_bits_do(jax_device):
    x, key = jax.device_put(FLAT), jax.random.split(jax.random.key(1))[0]
    high, low = map(int, jax.random.key_data(key))
    expected = softly.sample(FLAT, seed=high << 32 | low, step=0).tolist()
    draw = jax.jit(lambda key, **step: softly.sample(x, seed=key, **step))
    assert draw(key).tolist() == draw(jax.random.key_data(key)).tolist() == expected
    assert draw(jax.random.key(7), step=5).tolist() == softly.sample(FLAT, seed=7, step=5).tolist()


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_split_keys_give_different_draws_as_rows_and_as_samples(impl, jax_device):
    keys, x = jax.random.split(jax.random.key(0, impl=impl), 4), jax.device_put(FLAT)
    alone = [int(softly.sample(x[0], seed=key)) for key in keys]
    assert len(set(alone)) == 4
    assert softly.sample(x, seed=keys).tolist() == alone
    if impl == "threefry2x32":  # under vmap, JAX's other generators give other bits
        assert jax.vmap(lambda key: softly.sample(x[0], seed=key))(keys).tolist() == alone


def test_a_scan_draws_anew_in_each_step(jax_device):
    x = jax.device_put(FLAT)
    _, tokens = jax.lax.scan(lambda _, step: (None, softly.sample(x, seed=7, step=step)), None, np.arange(3))
    assert tokens.tolist() == [softly.sample(FLAT, seed=7, step=step).tolist() for step in range(3)]


def test_seeds_of_64_bits_survive_without_x64(jax_device):
    seeds = [2**40, -(2**62), 5, 2**40 + 2**32]
    expected = softly.sample(FLAT, seed=seeds, step=2**35).tolist()
    for seed in (seeds, np.array(seeds)):
        assert softly.sample(jax.device_put(FLAT), seed=seed, step=2**35).tolist() == expected


def test_a_traced_draw_needs_a_seed_unless_it_is_greedy():
    x = jax.numpy.asarray(logits(3, 9))
    for traced in (jax.jit(softly.sample), jax.vmap(softly.sample), jax.jit(lambda _: softly.sample(x))):
        with pytest.raises(ValueError, match="seed is None; every run of a traced call would repeat"):
            traced(x)
    assert jax.jit(lambda x: softly.sample(x, temperature=0))(x).tolist() == x.argmax(1).tolist()


def test_eager_draws_are_fresh_and_new_numbers_compile_nothing(jax_device, caplog):
    x = jax.device_put(FLAT)
    assert softly.sample(x).tolist() != softly.sample(x).tolist()
    for step in range(3):
        caplog.clear()
        with jax.log_compiles():
            softly.sample(x, seed=step, step=step, temperature=1 + step / 2, top_k=step + 2)
            softly.softmax(x, lengths=step + 1)
        assert ("softly" in caplog.text) == (step == 0)


def test_a_log_probability_may_be_reported_but_not_differentiated():
    def drawn(x):
        details = softly.sample_details(x, seed=jax.random.key(0))
        return softly.token_stats(x, details.tokens).logprob, details.logprob

    x = jax.numpy.asarray(logits(9))
    gradient, reported = jax.grad(drawn, has_aux=True)(x)
    assert np.isclose(np.log(1 - gradient.max()), reported, atol=1e-5)
    with pytest.raises(ValueError, match="sample_details has no derivatives"):
        jax.grad(lambda x: drawn(x)[1])(x)
