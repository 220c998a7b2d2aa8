"""What every family takes: `backend=`, and `explain`."""

import numpy as np
import pytest

import softly
from support import logits

X = logits(6, 40)
IDS = np.array([3, 0, 3, 1, 0, 2])

CALLS = {
    "softmax": (X, {"scale": 2}),
    "log_softmax": (X, {"axis": 0}),
    "logsumexp": (X, {"axis": 1, "keepdims": True}),
    "cross_entropy": (X, {"target": IDS, "weight": np.linspace(1, 2, 40)}),
    "token_stats": (X, {"tokens": IDS, "temperature": 0.5}),
    "kl_divergence": (X, {"q": X[::-1], "temperature": 2}),
    "js_divergence": (X, {"q": X[::-1], "counted": IDS > 0, "reduction": "none"}),
    "sample": (X, {"seed": 1, "step": IDS, "top_k": 5}),
    "sample_details": (X, {"seed": 1, "step": 0, "top_n": 2, "probs": True}),
    "segment_softmax": (X, {"offsets": np.array([0, 2, 6])}),
    "segment_log_softmax": (X, {"index": IDS, "num_segments": 5}),
    "segment_logsumexp": (X, {"index": IDS, "num_segments": 4}),
    "group_segments": (IDS, {"num_segments": 4}),
}
each_function = pytest.mark.parametrize("name", CALLS)


def call(name, **more):
    x, arguments = CALLS[name]
    results = getattr(softly, name)(x, **arguments, **more)
    return results if isinstance(results, tuple) else (results,)


@each_function
def test_host_arrays_go_to_the_back_end_and_come_back(name, backend):
    for got, wanted in zip(call(name, backend=backend), call(name), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=1e-6, strict=True)


@each_function
def test_an_unknown_back_end_is_refused(name):
    with pytest.raises(ValueError, match="backend is 'tpu'"):
        call(name, backend="tpu")


@pytest.mark.vulkan
@pytest.mark.parametrize("name", list(CALLS)[3:])
def test_a_back_end_that_lacks_a_family_says_so(name):
    with pytest.raises(RuntimeError, match="is unavailable on the vulkan back end"):
        call(name, backend="vulkan")


def test_verifying_a_draft_is_explained(backend):
    assert ");" in softly.explain(X, operation="verify_draft", draft_tokens=IDS[:5], backend=backend)


def test_a_gradient_in_place_comes_back_from_the_back_end(backend):
    there, here = X.copy(), X.copy()
    softly.cross_entropy(there, IDS, inplace_gradient=True, backend=backend)
    softly.cross_entropy(here, IDS, inplace_gradient=True)
    np.testing.assert_allclose(there, here, rtol=2e-5)


@each_function
def test_explain_names_a_strategy_and_checks_the_arguments(name, backend):
    x, arguments = CALLS[name]
    assert ");" in softly.explain(x, operation=name, backend=backend, **arguments)
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        softly.explain(x, operation=name, colour=1, **arguments)


def test_every_function_on_arrays_is_among_these():
    """Those that take only PyTorch's tensors have such tests of their own."""
    linear = [f"linear_{name}" for name in ("cross_entropy", "token_stats", "kl_divergence", "js_divergence")]
    with pytest.raises(ValueError, match="operation is 'max'") as refusal:
        softly.explain(X, operation="max")
    assert str(refusal.value).endswith(", ".join(sorted([*CALLS, *linear, "verify_draft"])))


def test_explain_follows_the_axis_and_writes_nothing(backend):
    x, out = logits(300, 2000), np.zeros((300, 2000), np.float32)
    assert softly.explain(x, out=out, backend=backend) != softly.explain(x, 0, out=out, backend=backend)
    assert softly.explain(x, operation="logsumexp") == softly.explain(x, -1, operation="logsumexp")
    assert not out.any()
    with pytest.raises(TypeError, match="axis"):
        softly.explain(x, -1, operation="sample")


def test_explain_leaves_a_tensor_alone_that_the_call_would_overwrite():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X.copy())
    softly.explain(x, operation="cross_entropy", target=torch.from_numpy(IDS), inplace_gradient=True)
    assert np.array_equal(x, X)
