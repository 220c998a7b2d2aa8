"""Bad arguments to sampling are refused by name, before anything is written."""

import numpy as np
import pytest

import softly
from softly._sampling import _Settings
from support import logits

X = logits(3, 40)
both_functions = pytest.mark.parametrize("function", [softly.sample, softly.sample_details])


@both_functions
@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.float64(X), TypeError, "logits has dtype float64; it must be float16, bfloat16 or float32"),
        (np.int32(X), TypeError, "logits has dtype int32; it must be float16, bfloat16 or float32"),
        (None, TypeError, "logits is None; it must be a NumPy"),
        (np.broadcast_to(np.float32(0), 2**23 + 1), ValueError, "logits .*8388609.*8388608"),
    ],
)
def test_bad_logits_are_refused(function, x, error, message):
    with pytest.raises(error, match=message):
        function(x)


@both_functions
@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"temperature": -1}, ValueError, "temperature is -1; it must be"),
        ({"temperature": float("nan")}, ValueError, "temperature is nan; it must be"),
        (
            {"temperature": np.ones(4)},
            ValueError,
            r"temperature has shape \[4\]; for logits of shape \[3, 40\]",
        ),
        ({"top_k": 2.0}, TypeError, "top_k is 2.0; it must be an integer"),
        ({"top_k": True}, TypeError, "top_k is True; it must be an integer"),
        ({"top_k": np.ones(3)}, TypeError, "top_k has dtype float64; it must be int32 or int64"),
        ({"top_p": 1.5}, ValueError, "top_p is 1.5; it must be"),
        ({"min_p": -0.5}, ValueError, "min_p is -0.5; it must be"),
        ({"bias": np.zeros(41)}, ValueError, r"bias has shape \[41\]; it must broadcast"),
        (
            {"allowed": np.ones(2, np.int64)},
            TypeError,
            "allowed has dtype int64; it must be bool, or int32 words",
        ),
        ({"allowed": np.ones(40, np.int32)}, ValueError, "a word for each of the 40 tokens; pass booleans"),
        ({"prompt": np.ones(2)}, TypeError, "prompt has dtype float64; it must be int32 or int64"),
        ({"history": np.ones((2, 5), int)}, ValueError, r"history has shape \[2, 5\]"),
        ({"repetition_penalty": 0}, ValueError, "repetition_penalty is 0; it must be"),
        ({"frequency_penalty": 1e39}, ValueError, r"frequency_penalty is 1e\+39; it must be"),
        ({"presence_penalty": "1"}, TypeError, "presence_penalty is '1'; it must be a real number"),
        ({"uniform": 2}, ValueError, "uniform is 2; it must be"),
        ({"seed": 1}, ValueError, "seed .*step"),
        ({"step": 1}, ValueError, "step .*seed"),
        ({"uniform": 0.5, "seed": 1, "step": 1}, ValueError, "uniform .*seed"),
        ({"seed": 2**64, "step": 0}, ValueError, r"seed is 18446744073709551616; it must be from -2\*\*63"),
        ({"seed": 0, "step": -(2**63) - 1}, ValueError, "step is -9223372036854775809; it must be from"),
        ({"seed": 1.0, "step": 0}, TypeError, "seed is 1.0; it must be an integer"),
        ({"filter_temperature": 0}, ValueError, "filter_temperature is 0; it must be at least 1e-30"),
        ({"bias": [True] * 40}, TypeError, "bias has dtype bool"),
        ({"bias_ids": [1]}, ValueError, "bias_ids is given without bias_values"),
        ({"bias_values": [1.0]}, ValueError, "bias_values is given without bias_ids"),
        ({"bias_ids": [1], "bias_values": [1.0, 2]}, ValueError, r"bias_values .* bias_ids's shape \[1\]"),
        ({"invalid_token": 2**31}, ValueError, "invalid_token is 2147483648"),
        ({"topk": 1}, TypeError, "unexpected keyword argument 'topk'"),
    ],
)
def test_a_bad_setting_is_refused_and_out_is_left_alone(function, settings, error, message):
    out = np.full(3, -7, np.int32)
    with pytest.raises(error, match=message):
        function(X, out=out, **settings)
    assert out.tolist() == [-7] * 3


def test_none_is_the_default_of_every_setting():
    given = {"seed": 1, "step": 2}
    nones = dict.fromkeys(_Settings.__annotations__)
    assert np.array_equal(softly.sample(X, **nones | given), softly.sample(X, **given))


@pytest.mark.parametrize("name", _Settings.__annotations__)
def test_every_typed_setting_is_parsed_and_documented(name):
    with pytest.raises(TypeError, match=f"^{name} is <object"):
        softly.sample(X, **{name: object()})
    assert f" {name}: " in softly.sample.__doc__


@both_functions
@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros(3, np.float32), TypeError, "out has dtype float32; it must be int32 or int64"),
        (np.zeros(4, int), ValueError, r"^out has shape \[4\]; for logits of shape \[3, 40\]"),
        (np.broadcast_to(0, 3), ValueError, "out is read-only"),
        (X.view(np.int32)[:, 0], ValueError, "^out .*overlap"),
        ([0, 0, 0], TypeError, "out is of type list; it must be a NumPy array"),
    ],
)
def test_a_bad_output_is_refused(function, out, error, message):
    with pytest.raises(error, match=message):
        function(X, out=out)


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (
            logits(2000),
            {"top_n": 1025},
            ValueError,
            "top_n is 1025; for rows of 2000 it must be from 0 to 1024",
        ),
        (X[:, :5], {"top_n": 6}, ValueError, "top_n is 6; for rows of 5 it must be from 0 to 5"),
        (X, {"top_n": -1}, ValueError, "top_n is -1"),
        (X, {"top_n": 1.0}, TypeError, "top_n is 1.0; it must be an integer"),
        (X, {"probs": 1}, TypeError, "probs is 1; it must be True or False"),
        (X, {"logprobs": "all"}, ValueError, "logprobs is 'all'; it must be 'raw', 'tempered' or 'filtered'"),
        (X, {"logprobs": True}, TypeError, "logprobs is True"),
    ],
)
def test_a_bad_request_for_details_is_refused(x, options, error, message):
    with pytest.raises(error, match=message):
        softly.sample_details(x, **options)


@both_functions
def test_only_the_logits_are_positional(function):
    with pytest.raises(TypeError, match="positional"):
        function(X, 0.8)
