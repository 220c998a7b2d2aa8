"""A batch that is sharded over several CPU devices gives the whole one's results, and is not gathered."""

import numpy as np
import pytest
from jax_cases import EVERY_CASE, assert_close, scalar_of

import softly
from support import logits

jax = pytest.importorskip("jax", "0.8")
pytestmark = pytest.mark.usefixtures("x64")
P = jax.sharding.PartitionSpec

kinds = pytest.mark.parametrize("kind", ["Auto", "Explicit"])


def mesh_of(kind, **sizes):
    types = (getattr(jax.sharding.AxisType, kind),) * len(sizes)
    devices = jax.devices("cpu")[: np.prod([*sizes.values()])]
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), axis_types=types, devices=devices)


def put(array, mesh, *spec):
    return jax.device_put(array, jax.sharding.NamedSharding(mesh, P(*spec)))


def assert_not_gathered(function, *arguments):
    text = jax.jit(function).lower(*arguments).compile().as_text()
    assert "softly" in text
    assert not [word for word in ("all-gather", "all-to-all", "collective-permute") if word in text]


@kinds
@pytest.mark.parametrize(("name", "case"), EVERY_CASE.items(), ids=EVERY_CASE)
def test_every_family_runs_on_the_shards_of_its_batch(name, case, kind):
    def results(arrays):
        scalar, moving = scalar_of(case, arrays)
        return [*case.function(**arrays), *(jax.grad(scalar, range(len(moving)))(*moving) if moving else ())]

    mesh = mesh_of(kind, batch=2)
    spec = (None, "batch") if name.startswith("segment") else ("batch",)
    sharded = {name: put(array, mesh) for name, array in case.arrays.items()}
    for key in ("x", *case.moving):  # or else their gradients would have to be gathered
        if case.arrays[key].shape[:1] == case.arrays["x"].shape[:1]:
            sharded[key] = put(case.arrays[key], mesh, *spec)
    expected = jax.jit(results)(case.arrays)
    assert_close(case.function(**sharded), expected[: len(expected) - len(case.moving)])
    assert_close(jax.jit(results)(sharded), expected)
    assert_not_gathered(results, sharded)


def attend(x, bias):
    return softly.softmax(x, bias=bias, causal=True)


def attention_gradients(x, bias):
    return jax.grad(lambda *each: (attend(*each) ** 2).sum(), (0, 1))(x, bias)


@kinds
@pytest.mark.parametrize(
    ("spec", "is_batch"),
    [
        (("a", "b"), True),
        ((("a", "b"),), True),
        ((None, "a"), True),
        ((None, "a", "b"), False),
        (("b", None, None, "a"), False),
    ],
    ids=str,
)
def test_any_axes_may_be_sharded_and_only_queries_and_keys_are_gathered(spec, is_batch, kind):
    x, bias, mesh = logits(4, 2, 6, 8, dtype=float), logits(2, 1, 8, dtype=float), mesh_of(kind, a=2, b=2)
    sharded = put(x, mesh, *spec), put(bias, mesh)
    assert np.array_equal(attend(*sharded), attend(x, bias))
    assert_close(jax.jit(attention_gradients)(*sharded), attention_gradients(*jax.device_put((x, bias))))
    if is_batch:
        assert_not_gathered(attend, *sharded)


@kinds
def test_the_samples_of_a_vmap_may_be_sharded(kind):
    x, bias, mesh = logits(4, 6, 8, dtype=float), logits(8, dtype=float), mesh_of(kind, a=2)
    mapped, sharded = jax.vmap(attention_gradients, (0, None)), (put(x, mesh, "a"), put(bias, mesh))
    assert_close(jax.jit(mapped)(*sharded), mapped(*jax.device_put((x, bias))))
    assert_not_gathered(mapped, *sharded)


def test_inside_shard_map_a_shared_bias_gets_the_whole_gradient():
    x, bias, mesh = logits(4, 6, 8, dtype=float), logits(8, dtype=float), mesh_of("Auto", a=2)
    on_shards = jax.shard_map(attention_gradients, mesh=mesh, in_specs=(P("a"), P()), out_specs=(P("a"), P()))
    assert_close(jax.jit(on_shards)(x, bias), attention_gradients(*jax.device_put((x, bias))))


def test_a_batch_that_does_not_divide_evenly_has_no_padding_read():
    mesh, x, target = mesh_of("Auto", a=4), logits(8, 5, dtype=float), np.arange(8) % 5

    def loss(x, target):
        return softly.cross_entropy(x[:7], target[:7], ignore_index=1)

    assert_close([jax.jit(loss)(put(x, mesh, "a"), put(target, mesh, "a"))], [loss(x, target)])


@kinds
def test_equal_rows_on_different_devices_get_different_draws(kind):
    x = np.zeros((8, 100000), np.float32)
    tokens = softly.sample(put(x, mesh_of(kind, a=4), "a"), seed=jax.random.key(3))
    assert tokens.tolist() == softly.sample(x, seed=3, step=0).tolist()
    assert len(set(tokens.tolist())) == 8
