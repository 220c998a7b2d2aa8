"""Every family gives NumPy's values and PyTorch's derivatives, under each of JAX's transforms."""

import numpy as np
import pytest
from jax_cases import CASES, EVERY_CASE, assert_close, scalar_of

import softly

jax = pytest.importorskip("jax")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("x64")

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
each_case_or_draw = pytest.mark.parametrize("case", EVERY_CASE.values(), ids=EVERY_CASE)


def in_pytorch(case):
    return scalar_of(case, {name: torch.tensor(array) for name, array in case.arrays.items()})


def gradient(scalar, moving):
    return jax.grad(scalar, range(len(moving)))


@each_case_or_draw
def test_an_eager_and_a_jitted_call_give_the_values_of_numpy(case, jax_device):
    arrays, expected = jax.device_put(case.arrays, jax_device), case.function(**case.arrays)
    for function in (case.function, jax.jit(case.function)):
        results = function(**arrays)
        assert_close(results, expected, 1e-9 if case.moving else 1e-6)
        assert [(each.dtype, each.device) for each in results] == [
            (each.dtype, jax_device) for each in expected
        ]


@each_case
def test_gradients_are_those_of_pytorch(case, jax_device):
    scalar, moving = scalar_of(case, jax.device_put(case.arrays, jax_device))
    function, tensors = in_pytorch(case)
    expected = torch.func.vjp(function, *tensors)[1](torch.tensor(1.0).double())
    assert_close(gradient(scalar, moving)(*moving), expected)
    assert_close(jax.jit(gradient(jax.checkpoint(scalar), moving))(*moving), expected)


@each_case
def test_forward_mode_agrees_with_reverse_mode_to_the_second_order(case, jax_device):
    scalar, moving = scalar_of(case, jax.device_put(case.arrays, jax_device))
    function, tensors = in_pytorch(case)
    directions = tuple(np.cos(7 * each) for each in map(np.asarray, moving))
    directions = tuple(map(jax.numpy.asarray, directions))
    _, curvature = torch.autograd.functional.vhp(
        function, tensors, tuple(torch.tensor(np.array(each)) for each in directions)
    )

    def along(gradients):
        return sum(
            (jax.numpy.asarray(np.asarray(a) if torch.is_tensor(a) else a) * b).sum()
            for a, b in zip(gradients, directions, strict=True)
        )

    def slope(*at):
        return jax.jvp(scalar, at, directions)[1]

    @jax.jit
    def derivatives(*at):
        first, second = jax.jvp(gradient(scalar, at), at, directions)
        twice_reversed = gradient(lambda *at: along(gradient(scalar, at)(*at)), at)(*at)
        return along(first), jax.jvp(slope, at, directions), second, twice_reversed, gradient(slope, at)(*at)

    expected, forward, *others = derivatives(*moving)
    assert_close(forward, [expected, along(curvature)])
    for found in others:
        assert_close(found, curvature)


@each_case_or_draw
@pytest.mark.parametrize("mapped", ["x", "the others", "all"])
def test_vmap_gives_each_sample_its_own_results_and_gradients(case, mapped, jax_device):
    names = [name for name in case.arrays if mapped == "all" or (name == "x") == (mapped == "x")] or ["x"]
    arrays = jax.device_put(case.arrays, jax_device)
    samples = [
        {
            name: arrays[name] * (factor if arrays[name].dtype.kind == "f" else 1)
            if arrays[name].dtype != bool
            else arrays[name]
            for name in names
        }
        for factor in (1, 0.5, 2)
    ]

    @jax.jit
    def results(sample):
        scalar, moving = scalar_of(case, arrays | sample)
        return [*case.function(**arrays | sample), *(gradient(scalar, moving)(*moving) if moving else ())]

    stacked = jax.tree.map(lambda *each: jax.numpy.stack(each, -1), *samples)
    expected = jax.tree.map(lambda *each: np.stack(each), *map(results, samples))
    assert_close(jax.vmap(results, -1)(stacked), expected)


@each_case
def test_the_gradient_of_a_vmap_sums_over_the_samples(case, jax_device):
    scalar, (x, *others) = scalar_of(case, jax.device_put(case.arrays, jax_device))
    places = range(1 + len(others))

    def mapped(x, *others):
        return jax.vmap(lambda factor: scalar(x * factor, *others))(np.array([1.0, 2.0])).sum()

    expected = jax.jit(jax.grad(lambda x, *others: scalar(x, *others) + scalar(2 * x, *others), places))(
        x, *others
    )
    assert_close(jax.jit(jax.grad(mapped, places))(x, *others), expected)


@each_case
def test_a_vmap_is_one_call_and_a_gradient_comes_from_a_kernel(case):
    scalar, (x, *others) = scalar_of(case, jax.device_put(case.arrays))

    def calls(function, x):
        text = jax.jit(function).lower(x).as_text()
        assert "while" not in text
        return text.count("custom_call @softly") + text.count('custom_call @"softly')

    forward = calls(lambda x: scalar(x, *others), x)
    assert calls(jax.vmap(jax.grad(lambda x: scalar(x, *others))), jax.numpy.stack([x, x])) > forward > 0


def test_any_real_array_of_a_call_may_be_learned():
    def total(slopes, temperature, weight):
        x = jax.numpy.cos(jax.numpy.arange(12.0)).reshape(3, 4)
        masked, ids = x.at[:, 3].set(-np.inf), jax.numpy.arange(3)
        return (
            softly.softmax(x, bias=masked, bias_scale=slopes)[:, 0].sum()
            + softly.kl_divergence(masked, x * 2, temperature=temperature)
            + sum(softly.token_stats(masked, ids, temperature=temperature)).sum()
            + softly.cross_entropy(masked, ids, weight=weight)
        )

    from jax.test_util import check_grads

    check_grads(
        lambda *each: total(*map(jax.numpy.asarray, each)),
        (np.arange(1.0, 4), np.arange(1.0, 4), np.arange(1.0, 5)),
        1,
    )


def test_a_scan_over_layers_saves_only_the_result():
    def layers(x):
        return jax.lax.scan(lambda x, _: (softly.softmax(x + 1, causal=True), None), x, length=7)[0][0, 0]

    residuals = jax.tree.leaves(jax.vjp(layers, jax.numpy.ones((5, 6)))[1])
    assert [each.shape for each in residuals if each.size >= 210] == [(7, 5, 6)]
