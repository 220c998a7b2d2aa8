"""Sampling on a GPU: the CPU's tokens, in each framework, on the caller's stream and in a graph."""

import numpy as np
import pytest

import softly
from bench.families.sampling.real_logits import has_real_logits, real_logits
from support import logits, missing_gpu

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("torch_has_the_gpu")]

FLAT = (8, 4096)


def requests(x):
    """Settings for each row of `x`, as an engine would hold them."""

    def per_row(dtype, *values):
        return np.resize(np.array(values, dtype), len(x))

    return {
        "temperature": per_row(np.float32, 0, 0.7, 1, 1.5, 1),
        "top_k": per_row(np.int32, 0, 50, 0, 1000),
        "top_p": per_row(np.float32, 1, 0.9, 0.9),
        "min_p": per_row(np.float32, 0, 0, 0, 0, 0, 0, 0.05),
        "seed": np.arange(len(x), dtype=np.int32),
        "step": np.array(3, np.int32),
    }


def adjustments(x):
    return {
        "bias": logits(x.shape[1], seed=1) / 8,
        "allowed": logits(*x.shape, seed=2) > -3,
        "history": np.int32(np.float32(x).argsort()[:, [-1, -2, -2, -5]]),
        "bias_ids": np.int32([7, 3, 7, -1]),
        "bias_values": np.float32([9, -np.inf, 2, 1]),
        "filter_temperature": np.float32([1]),
        "repetition_penalty": np.float32([1.1]),
        "frequency_penalty": np.float32([0.3]),
    }


def assert_as_on_the_cpu(x, settings, to_device, to_host):
    on_device = {name: to_device(array) for name, array in settings.items()}
    expected = softly.sample_details(x, top_n=4, probs=True, **settings)
    tokens = softly.sample(to_device(x), **on_device)
    details = softly.sample_details(to_device(x), top_n=4, probs=True, **on_device)
    assert (type(tokens), tokens.device) == (type(on_device["seed"]), on_device["seed"].device)
    assert np.array_equal(to_host(tokens), expected.tokens)
    for name in ("tokens", "rank", "top_tokens", "probs"):
        assert np.array_equal(to_host(getattr(details, name)), getattr(expected, name)), name
    assert np.allclose(to_host(details.top_logprobs), expected.top_logprobs, rtol=1e-5, atol=1e-5)


def to_tensor(array):
    if array.dtype.name == "bfloat16":
        return to_tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array).cuda()


def from_tensor(tensor):
    return tensor.cpu().numpy()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("shape", [(1, 128256), (70, 128256), (420, 1000)])
def test_tensors_get_the_tokens_of_the_cpu(shape, dtype):
    x = logits(*shape, dtype=dtype)
    assert_as_on_the_cpu(x, requests(x), to_tensor, from_tensor)
    assert_as_on_the_cpu(x[:12], requests(x[:12]) | adjustments(x[:12]), to_tensor, from_tensor)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("batch", [130, 300])
def test_a_large_batch_is_streamed_to_the_tokens_of_the_cpu(batch, dtype):
    x = logits(batch, 128256 + batch % 3, dtype=dtype)
    x[::2, :40] += 9  # a peak
    tables = {name: array for name, array in adjustments(x[:1]).items() if name != "bias"}
    for filters in ({}, {"top_p": 0.9}, {"top_k": 50, "top_p": 0.9}, {"min_p": 0.05}, requests(x)):
        for more in ({}, tables):
            settings = {"temperature": 0.7, "seed": 1, "step": 2, "top_n": 5} | filters | more
            on_device = {k: to_tensor(v) if isinstance(v, np.ndarray) else v for k, v in settings.items()}
            got, wanted = (
                softly.sample_details(to_tensor(x), **on_device),
                softly.sample_details(x, **settings),
            )
            for name in ("tokens", "rank", "top_tokens"):
                assert np.array_equal(from_tensor(getattr(got, name)), getattr(wanted, name)), (name, filters)
            assert np.allclose(from_tensor(got.logprob), wanted.logprob, rtol=1e-5, atol=1e-5)
            del on_device["top_n"]
            assert torch.equal(softly.sample(to_tensor(x), **on_device), got.tokens)


def test_real_logits_get_the_tokens_of_the_cpu():
    if not has_real_logits():
        pytest.skip("needs transformers")
    x = np.tile(real_logits(), (7, 1))
    assert_as_on_the_cpu(x, requests(x), to_tensor, from_tensor)


@pytest.mark.parametrize("batch", [1, 40])
@pytest.mark.parametrize("filters", [{}, {"top_k": 50}, {"top_p": 0.9, "presence_penalty": 1}], ids=str)
def test_a_graph_verifies_drafts_as_the_cpu_does(batch, filters):
    x = logits(batch, 5, 50257)
    draft = (x[:, :4] + logits(batch, 4, 50257, seed=1) / 6).astype(np.float16)
    drafts = np.stack([softly.sample(draft[:, j], seed=1, step=j, **filters) for j in range(4)], 1)
    arrays, step = list(map(to_tensor, (x, drafts, draft))), torch.zeros(1, dtype=torch.int64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        verdicts = [softly.verify_draft(*arrays[:given], seed=1, step=step, **filters) for given in (2, 3)]
        step += 1
    for number in range(4):
        graph.replay()
        for got, draft_logits in zip(verdicts, (None, draft), strict=True):
            wanted = softly.verify_draft(x, drafts, draft_logits, seed=1, step=number, **filters)
            assert [each.tolist() for each in got] == [each.tolist() for each in wanted]


def test_cupy_arrays_get_the_tokens_of_the_cpu():
    try:
        import cupy
    except ImportError:
        missing_gpu("CuPy is not installed")
    x = logits(20, 5000)
    assert_as_on_the_cpu(x, requests(x) | adjustments(x), cupy.asarray, cupy.asnumpy)
    assert softly.sample(cupy.asarray(x), bias_ids=[5], bias_values=[99.0]).tolist() == [5] * 20


def test_jax_arrays_get_the_tokens_of_the_cpu():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        missing_gpu("this build of JAX cannot use the GPU")
    x = logits(20, 5000)
    assert_as_on_the_cpu(x, requests(x) | adjustments(x), jax.device_put, np.asarray)


def test_the_last_position_is_read_where_it_lies():
    x = to_tensor(logits(5, 3, 50257))
    assert torch.equal(softly.sample(x[:, -1, :], temperature=0), x[:, -1].argmax(1))


def test_manual_seed_repeats_fresh_draws_on_either_device():
    def draws(device):
        torch.manual_seed(5)
        return [softly.sample(torch.zeros(FLAT, device=device)).tolist() for _ in range(2)]

    first, second = draws("cuda")
    assert first != second
    assert draws("cuda") == draws("cpu") == [first, second]


def test_a_graph_advances_its_step_in_device_memory():
    x, step = torch.zeros(FLAT, device="cuda"), torch.zeros((), dtype=torch.int64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        details = softly.sample_details(x, top_p=0.9, seed=7, step=step)
        step += 1
    for number in range(3):
        graph.replay()
        assert torch.equal(details.tokens.cpu(), softly.sample(x.cpu(), top_p=0.9, seed=7, step=number))
        assert np.allclose(details.logprob.cpu(), -np.log(FLAT[1]))


@pytest.mark.parametrize(
    "draws", [{}, {"seed": 1, "step": 2}, {"uniform": 0.5}, {"seed": range(8), "step": 2}], ids=str
)
def test_a_capture_that_would_repeat_its_draws_is_refused_unless_it_is_greedy(draws):
    x = to_tensor(logits(*FLAT))
    if isinstance(draws.get("seed"), range):
        draws = draws | {"seed": torch.tensor(draws["seed"], device="cuda")}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(ValueError, match="every replay would repeat the same draws"):
            softly.sample(x, **draws)
        greedy = softly.sample(x, temperature=0, **draws), softly.sample(x, top_k=1, **draws)
    graph.replay()
    assert all(torch.equal(tokens, x.argmax(1)) for tokens in greedy)


def test_an_array_on_another_device_is_refused():
    with pytest.raises((TypeError, ValueError), match=r"top_k is on cpu.*cuda"):
        softly.sample(torch.zeros(FLAT, device="cuda"), top_k=torch.ones(8, dtype=torch.int64))
