"""cross_entropy and token_stats on NumPy and JAX arrays, and what they refuse."""

import sys

import numpy as np
import pytest
import scipy.special

import softly
from support import DTYPES, logits

TARGET = np.array([[3, -100, 0], [6, 6, 1]])
COUNTED = TARGET != -100


def exact_logprobs(x):
    return scipy.special.log_softmax(x.astype(np.float64), -1)


def exact_losses(x):
    return -np.take_along_axis(exact_logprobs(x), (TARGET * COUNTED)[..., None], -1)[..., 0] * COUNTED


def assert_close(got, exact, x):
    """`got` has the working type of `x`, and is within the bound for rows of 7."""
    assert got.dtype == ("float64" if x.dtype == "float64" else "float32")
    assert got.shape == exact.shape
    assert (abs(got - exact) <= (21 + 2 * abs(exact)) * np.finfo(got.dtype).eps).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_reduction_gives_the_working_type_and_leaves_the_logits(dtype):
    x = logits(2, 3, 7, dtype=dtype)
    exact = exact_losses(x)
    assert_close(softly.cross_entropy(x, TARGET, reduction="none"), exact, x)
    assert_close(softly.cross_entropy(x, TARGET[..., None], reduction="none"), exact[..., None], x)
    assert_close(softly.cross_entropy(x, TARGET.astype(np.int32), reduction="sum"), exact.sum(), x)
    assert_close(softly.cross_entropy(x.transpose(0, 2, 1), TARGET, 1), exact.sum() / 5, x)
    assert isinstance(softly.cross_entropy(x, TARGET), np.floating)
    assert (x == logits(2, 3, 7, dtype=dtype)).all()


@pytest.mark.parametrize("divisor", [8, 8.0, np.int64(8), np.array(8), np.array([8], np.float16)])
def test_a_divisor_replaces_the_means_own(divisor):
    x = logits(2, 3, 7)
    total = softly.cross_entropy(x, TARGET, reduction="sum")
    assert softly.cross_entropy(x, TARGET, divisor=divisor) == total / 8


def test_lists_and_a_lone_row_work():
    assert softly.cross_entropy([0, 0], 1, weight=[1, 3], reduction="sum") == pytest.approx(3 * np.log(2))
    assert softly.token_stats([0, 0], [1, 0]).logprob.tolist() == pytest.approx([-np.log(2)] * 2)
    assert softly.token_stats(5.0, 0) == (0, 0, 5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_token_stats_describe_the_capped_and_then_tempered_distribution(dtype):
    x, temperature = logits(2, 3, 7, dtype=dtype), np.array([[0.5], [2]])
    z = 1.5 * np.tanh(x.astype(np.float64) / 1.5) / temperature[..., None]
    stats = softly.token_stats(x, TARGET, temperature=temperature, softcap=1.5)
    assert_close(stats.logprob, -exact_losses(z), x)
    assert_close(stats.entropy, scipy.special.entr(scipy.special.softmax(z, -1)).sum(-1), x)
    assert_close(stats.logsumexp, scipy.special.logsumexp(z, -1), x)

    every_token = np.broadcast_to(np.arange(7), x.shape)
    assert_close(softly.token_stats(x, every_token).logprob, exact_logprobs(x), x)


def test_token_stats_of_a_greedy_row_are_the_samplers_tempered_ones():
    x, temperature = np.float32([[1, 3, 3], [1, 3, 3]]), np.float32([0, 1])
    drawn = softly.sample_details(x, temperature=temperature, logprobs="tempered", top_n=3)
    stats = softly.token_stats(x, drawn.top_tokens, temperature=temperature)
    assert stats.logprob.tolist() == drawn.top_logprobs.tolist()
    assert (stats.logprob[0].tolist(), stats.entropy[0], stats.logsumexp[0]) == ([0, -np.inf, -np.inf], 0, 0)


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_a_trainer_and_its_rollouts_agree_to_the_bit(dtype):
    x = logits(5, 50257, dtype=dtype)
    drawn = [softly.sample_details(row, seed=1, step=step) for step, row in enumerate(x)]
    tokens, logprobs = np.array([d.tokens for d in drawn]), [d.logprob for d in drawn]
    assert softly.token_stats(x, tokens).logprob.tolist() == logprobs
    assert (-softly.cross_entropy(x, tokens, reduction="none")).tolist() == logprobs


def test_the_gradient_in_place_replaces_the_logits():
    x = logits(2, 3, 7, dtype=np.float64)
    one_hot = np.arange(7) == TARGET[..., None]
    wanted = (np.exp(exact_logprobs(x)) - one_hot) * COUNTED[..., None] * 10 / 5
    loss = softly.cross_entropy(x, TARGET)
    assert softly.cross_entropy(x, TARGET, inplace_gradient=True, gradient_scale=10) == loss
    np.testing.assert_allclose(x, wanted, rtol=1e-12)


def test_jax_arrays_give_jax_arrays_and_are_never_written():
    jax = pytest.importorskip("jax")
    x = logits(2, 3, 7)
    with jax.default_device(jax.devices("cpu")[0]):
        arrays = jax.numpy.asarray(x), jax.numpy.asarray(TARGET)
    loss, stats = softly.cross_entropy(*arrays), softly.token_stats(*arrays)
    assert all(isinstance(result, jax.Array) for result in (loss, *stats))
    each_row = softly.cross_entropy(x, TARGET, reduction="none")
    np.testing.assert_array_equal(softly.cross_entropy(*arrays, reduction="none"), each_row)
    assert loss == jax.numpy.sum(each_row) / np.sum(np.not_equal(TARGET, -100))  # JAX takes the mean
    np.testing.assert_array_equal(stats, softly.token_stats(x, TARGET))
    with pytest.raises(TypeError, match="logits is a JAX array, which cannot be changed"):
        softly.cross_entropy(*arrays, inplace_gradient=True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"target": TARGET + 1}, ValueError, "target holds -99; with 7 classes"),
        ({"target": TARGET * 1.0}, TypeError, "target has dtype float64; it must be int32 or int64"),
        ({"target": TARGET.T}, ValueError, r"target has shape \[3, 2\]; for logits of shape \[2, 3, 7\]"),
        ({"target": None}, TypeError, "target is None"),
        ({"axis": 3}, ValueError, "axis is 3; logits has 3 axes"),
        ({"axis": None}, TypeError, "axis is None"),
        ({"reduction": "max"}, ValueError, "reduction is 'max'; it must be 'mean', 'sum' or 'none'"),
        ({"weight": np.ones(6)}, ValueError, r"weight has shape \[6\]; it must have shape \[7\]"),
        ({"ignore_index": 1.5}, TypeError, "ignore_index is 1.5"),
        ({"label_smoothing": 2}, ValueError, "label_smoothing is 2"),
        ({"z_loss": "1"}, TypeError, "z_loss is '1'"),
        ({"scale": np.nan}, ValueError, "scale is nan"),
        ({"softcap": 0}, ValueError, "softcap is 0; it must be positive, or None"),
        ({"divisor": 2, "reduction": "sum"}, ValueError, "divisor is given, but the reduction"),
        ({"gradient_scale": 0}, ValueError, "gradient_scale is 0"),
        ({"gradient_scale": np.inf}, ValueError, "gradient_scale is inf"),
        ({"gradient_scale": np.ones(3)}, ValueError, r"gradient_scale has shape \[3\]"),
        ({"gradient_scale": 2, "inplace_gradient": False}, ValueError, "without inplace_gradient=True"),
        ({"inplace_gradient": 1}, TypeError, "inplace_gradient is 1"),
        ({"logits": np.broadcast_to(0.0, (2, 3, 7))}, ValueError, "logits is read-only"),
        ({"logits": np.zeros((2, 3, 7)).tolist()}, TypeError, "logits is of type list"),
    ],
)
def test_a_bad_argument_of_the_loss_is_refused_before_the_logits_are_written(changes, error, message):
    x = logits(2, 3, 7)
    with pytest.raises(error, match=message):
        softly.cross_entropy(**{"logits": x, "target": TARGET, "inplace_gradient": True, **changes})
    assert (x == logits(2, 3, 7)).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokens": TARGET[0]}, r"tokens has shape \[3\]"),
        ({"tokens": TARGET[..., None, None]}, r"tokens has shape \[2, 3, 1, 1\]"),
        ({"ignore_index": 0}, "tokens holds -100"),
        ({"temperature": -1}, "temperature is -1"),
        ({"temperature": np.ones(2)}, r"temperature has shape \[2\]"),
    ],
)
def test_a_bad_argument_of_token_stats_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        softly.token_stats(**{"logits": logits(2, 3, 7), "tokens": TARGET, **changes})


def test_calls_and_refusals_keep_no_references():
    arrays = [logits(2, 3, 7), TARGET.copy()]
    before = [sys.getrefcount(array) for array in arrays]
    for function in (softly.cross_entropy, softly.token_stats):
        function(*arrays)
        with pytest.raises(ValueError, match="holds -100"):
            function(*arrays, ignore_index=0)
    assert [sys.getrefcount(array) for array in arrays] == before
    results = list(softly.token_stats(*arrays))
    assert {sys.getrefcount(result) for result in results} == {before[0]}
