"""kl_divergence and js_divergence follow their definition, for every framework, axis and type."""

import math

import numpy as np
import pytest
import scipy.special

import softly
from support import DTYPES, logits

INF = math.inf
each_kind = pytest.mark.parametrize("kind", ["kl", "js"])


def definition(kind, p, q, axis=-1, temperature=1.0, beta=0.5):
    p, q = (scipy.special.softmax(np.float64(each) / temperature, axis) for each in (p, q))
    if kind == "kl":
        return scipy.special.rel_entr(p, q).sum(axis)
    mixture = beta * p + (1 - beta) * q
    return (beta * scipy.special.rel_entr(p, mixture) + (1 - beta) * scipy.special.rel_entr(q, mixture)).sum(
        axis
    )


def divergence(kind, *arguments, **options):
    return getattr(softly, f"{kind}_divergence")(*arguments, **options)


@each_kind
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_each_row_has_its_definitions_value(kind, dtype, axis, backend):
    p, q = logits(5, 37, 300, dtype=dtype), logits(5, 37, 300, dtype=dtype, seed=1)[::-1]
    options = {"temperature": 2.0} | ({"beta": 0.3} if kind == "js" else {})
    got = divergence(kind, p, q, axis, reduction="none", backend=backend, **options)
    assert got.dtype == (np.float64 if dtype == "float64" else np.float32)
    np.testing.assert_allclose(
        got, definition(kind, p, q, axis, **options), rtol=1e-12 if dtype == "float64" else 1e-5
    )


@each_kind
def test_rows_that_nearly_agree_keep_four_digits_in_float32(kind, backend):
    """PyTorch's formula has lost them all here, where the value is about a millionth."""
    p = logits(8, 50000)
    q = p + logits(8, 50000, seed=1) / 2000
    np.testing.assert_allclose(
        divergence(kind, p, q, reduction="none", backend=backend), definition(kind, p, q), 1e-4
    )


@each_kind
def test_a_mean_is_over_the_counted_rows_unless_a_divisor_is_given(kind, backend):
    p, q, counted = logits(4, 3, 9), logits(4, 3, 9, seed=1), np.array([[True], [False], [True], [True]])
    temperature = np.array([[[0.5], [1], [2]]])
    total = (definition(kind, p, q, temperature=temperature) * counted).sum()
    for options, divisor in [
        ({}, 9),
        ({"reduction": "sum"}, 1),
        ({"divisor": 5}, 5),
        ({"divisor": np.array([7])}, 7),
    ]:
        got = divergence(kind, p, q, counted=counted, temperature=temperature, backend=backend, **options)
        np.testing.assert_allclose(got, total / divisor, 1e-5)
    assert np.isnan(divergence(kind, p, q, counted=np.array(False), backend=backend))
    assert np.isnan(divergence(kind, p[:0], q[:0], backend=backend))
    assert np.isnan(divergence(kind, p[..., :0], q[..., :0], backend=backend))


def test_the_known_traps_are_avoided():
    assert softly.kl_divergence([0, math.log(3), -INF], [0, 0, -INF]) == pytest.approx(0.130812, abs=1e-6)
    assert softly.js_divergence(np.log([0.9, 0.1]), [0, 0], beta=0.25) == pytest.approx(0.0718805, abs=1e-7)
    assert softly.js_divergence([0, -INF], [0, 0]) == pytest.approx(0.2158, abs=1e-4)
    assert softly.kl_divergence([0, -1e4], [0, -INF]) == INF
    assert softly.kl_divergence([0, 0], [0, -1e4]) == pytest.approx(5000 - math.log(2))
    widest = np.float32([3e38, -3e38])
    assert softly.kl_divergence(widest, -widest, temperature=1e30) == pytest.approx(6e8, rel=1e-6)
    assert softly.js_divergence(widest, -widest, temperature=1e-30) == pytest.approx(math.log(2), rel=1e-6)


@pytest.mark.parametrize(
    "framework", ["numpy", "torch", "jax.numpy", pytest.param("cupy", marks=pytest.mark.gpu)]
)
def test_every_framework_has_the_narrower_side_widened(framework):
    xp, p, q = pytest.importorskip(framework), logits(3, 20, dtype=np.float16), logits(3, 20, seed=1)
    got = softly.kl_divergence(xp.asarray(p), xp.asarray(q), reduction="none")
    assert type(got) is type(xp.asarray(p))
    assert got.tolist() == pytest.approx(definition("kl", p, q), rel=1e-5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": None}, TypeError, "q is None"),
        ({"q": np.zeros((2, 4))}, ValueError, r"q has shape \[2, 4\]"),
        ({"q": np.zeros((2, 3), complex)}, TypeError, "q has dtype"),
        ({"axis": 2}, ValueError, "axis is 2"),
        ({"beta": 1}, ValueError, "beta is 1; it must be above 0 and below 1"),
        ({"temperature": 0}, ValueError, "temperature is 0; it must be from 1e-30"),
        ({"temperature": np.ones(3)}, ValueError, r"temperature has shape \[3\]"),
        ({"counted": np.ones(2)}, TypeError, "counted has dtype"),
        ({"reduction": "batchmean"}, ValueError, "reduction is 'batchmean'"),
        ({"reduction": "sum", "divisor": 2}, ValueError, "divisor is given"),
    ],
)
def test_a_bad_argument_is_refused_by_name(change, error, message):
    with pytest.raises(error, match=message):
        softly.js_divergence(**{"p": np.zeros((2, 3)), "q": np.zeros((2, 3))} | change)
