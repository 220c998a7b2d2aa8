"""softly.jax gives what jax.nn gives, from the same arguments."""

import inspect

import numpy as np
import pytest
from jax_cases import assert_close

import softly
from support import OPERATIONS, logits

jax = pytest.importorskip("jax")

X = logits(3, 4, 5)
WHERE = np.arange(20).reshape(4, 5) % 7 > 2
WHERE[0] = False


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_signatures_are_those_of_jax(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (softly.jax, jax.nn))
    assert [(each.name, each.default) for each in ours.values()] == [
        (each.name, each.default) for each in theirs.values() if each.name != "initial"
    ]


def assert_as_jax(name, x, *arguments, **options):
    ours, theirs = (
        jax.tree.leaves(getattr(module, name)(x, *arguments, **options)) for module in (softly.jax, jax.nn)
    )
    assert [each.dtype for each in ours] == [each.dtype for each in theirs]
    assert_close(ours, theirs, 1e-5)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("x", [X, X.astype(np.int32)], ids=["floats", "integers"])
@pytest.mark.parametrize(
    "options", [{}, {"axis": 1}, {"axis": (0, 2)}, {"axis": None}, {"axis": -1, "where": WHERE}], ids=str
)
def test_the_values_are_those_of_jax(name, x, options):
    if "where" in options and x.dtype == np.int32 and name != "logsumexp":
        x = x.astype(np.float16).astype(np.float32)  # JAX refuses integers there
    assert_as_jax(name, x, **options)


@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize(
    ("a", "options"),
    [
        (X, {"b": logits(4, 5, seed=1), "axis": [1], "keepdims": True}),
        (X[0, 0], {"b": X, "axis": 2, "where": WHERE}),
        (X, {"b": 2}),
        (X, {"axis": 0}),
        (np.float32([1, 1]), {"b": np.array([1, -1])}),
        (np.float32([1, np.nan]), {"b": np.array([-1, 0])}),
        (np.float32([1, np.inf]), {"b": np.array([5, -1])}),
        (np.float32([-np.inf, -np.inf]), {}),
        (2.0, {}),
    ],
)
def test_logsumexp_weighs_as_jax_does(a, options, return_sign):
    assert_as_jax("logsumexp", a, return_sign=return_sign, **options)


def test_the_weights_of_logsumexp_have_a_gradient():
    ours, theirs = (
        jax.grad(lambda a, b, module=module: module.logsumexp(a, 1, b, return_sign=True)[0].sum(), (0, 1))(
            X, np.cos(X)
        )
        for module in (softly.jax, jax.nn)
    )
    assert_close(ours, theirs, 1e-4)
