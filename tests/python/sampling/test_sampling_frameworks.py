"""Sampling from PyTorch and JAX arrays gives NumPy's results, in their own kind of array."""

import numpy as np
import pytest

import softly
from support import logits

torch = pytest.importorskip("torch")

X = logits(4, 3, 200)
ARRAYS = {
    "temperature": np.float32([0, 0.7, 1, 2]),
    "top_k": np.int32([0, 5, 50, 100]),
    "bias": logits(200, seed=1),
    "allowed": logits(4, 200, seed=2) > -3,
    "history": np.int32(X[:, -1].argsort()[:, -3:]),
    "seed": np.int32([1, 2, 3, 4]),
    "step": np.array(9, np.int32),
}
NUMBERS = {"top_p": 0.95, "presence_penalty": 0.5, "top_n": 3, "probs": True}
FLAT = torch.zeros(8, 4096)


def assert_as_numpy(x, host, convert, kind):
    arrays = {name: convert(array) for name, array in ARRAYS.items()}
    details = softly.sample_details(x[:, -1, :], **arrays, **NUMBERS)
    for field, expected in zip(details, softly.sample_details(host[:, -1], **ARRAYS, **NUMBERS), strict=True):
        assert isinstance(field, kind)
        assert np.array_equal(field, expected)
    return details


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_tensors_give_tensors(dtype):
    x = torch.from_numpy(X).to(getattr(torch, dtype))
    details = assert_as_numpy(x, X.astype(dtype), torch.from_numpy, torch.Tensor)
    assert (details.tokens.dtype, details.logprob.dtype) == (torch.int64, torch.float32)
    one = softly.sample(x[0, 0], temperature=0)
    assert (one.shape, one.item()) == ((), x[0, 0].argmax().item())


@pytest.mark.parametrize(
    "make", [torch.nn.Parameter, lambda x: x.requires_grad_() * 1], ids=["leaf", "result"]
)
def test_logits_may_require_grad_and_the_results_do_not(make):
    details = assert_as_numpy(make(torch.from_numpy(X)), X, torch.from_numpy, torch.Tensor)
    assert not any(field.requires_grad for field in details)
    assert softly.sample(make(torch.eye(2)), temperature=0).tolist() == [0, 1]


def test_inference_tensors_work_inside_the_mode_and_after_it():
    with torch.inference_mode():
        x, out = torch.from_numpy(X) * 1, torch.empty(4, 3, dtype=torch.int64)
        assert softly.sample(x, temperature=0, out=out) is out
    assert torch.equal(out, x.argmax(-1))
    assert_as_numpy(x, X, torch.from_numpy, torch.Tensor)


@pytest.mark.parametrize(
    "framework", ["numpy", "torch", "jax.numpy", pytest.param("cupy", marks=pytest.mark.gpu)]
)
def test_lists_serve_beside_any_logits_and_integers_serve_as_reals(framework):
    xp, lists = pytest.importorskip(framework), {name: array.tolist() for name, array in ARRAYS.items()}
    x, whole = X[:, -1], np.int32([0, 1, 1, 2])
    wanted = softly.sample(x, **ARRAYS | {"temperature": np.float32(whole)}).tolist()
    for temperature in (whole.tolist(), xp.asarray(whole)):
        settings = lists | {"temperature": temperature, "prompt": []}
        assert softly.sample(xp.asarray(x), **settings).tolist() == wanted
        assert softly.explain(xp.asarray(x), operation="sample", **settings).startswith("sampling")


def test_the_default_device_does_not_matter():
    with torch.device("meta"):
        assert softly.sample(FLAT).device == FLAT.device


def test_autograd_notices_a_write_to_tokens_that_it_saved():
    tokens = torch.zeros(8, dtype=torch.int64)
    loss = torch.ones(4096, requires_grad=True).gather(0, tokens).sum()
    softly.sample(FLAT, out=tokens)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("x", "settings", "message"),
    [
        (FLAT.double(), {}, r"logits has dtype torch\.float64; it must be float16, bfloat16 or float32"),
        (FLAT.to_sparse(), {}, r"logits is a torch\.sparse_coo tensor"),
        (
            FLAT,
            {"top_k": np.ones(8, int)},
            r"top_k is of type numpy\.ndarray; like logits, it must be a PyTorch",
        ),
        (FLAT, {"out": torch.zeros(8)}, r"out has dtype torch\.float32; it must be int32 or int64"),
        (
            X,
            {"history": torch.zeros(2, dtype=int)},
            "history is of type torch.Tensor; like logits, it must be a N",
        ),
    ],
)
def test_bad_tensors_are_refused(x, settings, message):
    with pytest.raises(TypeError, match=message):
        softly.sample(x, **settings)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("x64", "dtype"), [(False, "float32"), (True, "bfloat16")])
def test_jax_arrays_give_jax_arrays_with_its_own_integers(x64, dtype, set_jax_x64):
    jax = pytest.importorskip("jax")
    device, host = jax.devices("cpu")[-1], X.astype(dtype)
    set_jax_x64(x64)
    x = jax.device_put(host, device)
    details = assert_as_numpy(x, host, lambda array: jax.device_put(array, device), jax.Array)
    assert (details.tokens.dtype, details.tokens.device) == (np.int64 if x64 else np.int32, device)


def test_a_jax_output_is_refused():
    jax = pytest.importorskip("jax")
    x, out = jax.device_put((X, np.zeros((4, 3), np.int32)), jax.devices("cpu")[0])
    with pytest.raises(TypeError, match="out is a JAX array, which cannot be changed"):
        softly.sample(x, out=out)
