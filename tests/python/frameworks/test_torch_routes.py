"""A call gives the same values, special values, gradients and errors on each of PyTorch's routes."""

import math
from typing import Any, NamedTuple

import pytest

import softly

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")

INF, NAN = math.inf, math.nan
TINY = math.exp(-20) / (1 + math.exp(-20))
E = 1 / (1 + math.e)  # the lesser probability of two logits that are 1 apart


class Case(NamedTuple):
    """`function(x, *others)` gives `value`, and the sum of that has `gradient`. None is left unstated."""

    function: Any
    x: Any
    others: tuple = ()
    value: Any = None
    gradient: Any = None
    error: Any = None  # its type and message. Where values are the cause, CUDA gives `value` instead


def loss(**options):
    return lambda x, target: softly.cross_entropy(x, target, **options)


def logprob(x, tokens, temperature=1.0):
    return softly.token_stats(x, tokens, temperature=temperature).logprob


def all_stats(x, tokens, temperature=1.0):
    return torch.stack(softly.token_stats(x, tokens, temperature=temperature, softcap=3))


def by_offsets(function):
    return lambda x, offsets: function(x, offsets=offsets)


def by_index(x, index):
    return softly.segment_log_softmax(x, index=index, num_segments=3)


ODD_ROWS = [[1, 2], [-INF, -INF], [INF, 0], [NAN, 0], [-INF, 3]]

CASES = {
    "softmax of special rows": Case(
        softly.softmax, ODD_ROWS, value=[[E, 1 - E], [NAN] * 2, [NAN] * 2, [NAN] * 2, [0, 1]]
    ),
    "log_softmax of special rows": Case(lambda x: softly.log_softmax(x, empty="zero"), ODD_ROWS),
    "logsumexp of special rows": Case(lambda x: softly.logsumexp(x, 1, softcap=2), ODD_ROWS),
    "log_softmax of a sure answer": Case(
        lambda x: softly.log_softmax(x)[0], [0, -20], value=math.log1p(-TINY)
    ),
    "a mask hides NaN": Case(
        lambda x, where: softly.log_softmax(x, where=where).exp()[:, 0],
        [[1, NAN, 2], [NAN, NAN, NAN]],
        ([[True, False, True], [False] * 3],),
        [E, 0],
        [[E * (1 - E), 0, -E * (1 - E)], [0, 0, 0]],
    ),
    "every option": Case(
        lambda x, bias, sink, scale: softly.softmax(
            x, bias=bias, sink=sink, scale=scale, softcap=5, window=2, causal=True
        ),
        [[1, 2, INF], [-INF, 0, 3], [4, 5, 6]],
        ([0.5, -INF, 1.0], [0.0, -INF, 2.0], [1.0, -2.0, 0.0]),
    ),
    "a bad axis": Case(lambda x: softly.softmax(x, 1), [1, 2], error=(ValueError, "axis is 1")),
    "a bad type": Case(lambda x: softly.softmax(x, scale="1"), [1, 2], error=(TypeError, "scale is")),
    "a bad shape": Case(
        lambda x, bias: softly.softmax(x, bias=bias),
        [1, 2],
        ([[1.0, 2.0]] * 2,),
        error=(ValueError, r"bias has shape \[2, 2\]"),
    ),
    "causal needs two axes": Case(
        lambda x: softly.softmax(x, causal=True), [1, 2], error=(ValueError, "causal")
    ),
    "the loss of a sure answer": Case(loss(), [[0, -20]], ([0],), -math.log1p(-TINY), [[-TINY, TINY]]),
    "an ignored row of NaN": Case(
        loss(), [[1, 2], [NAN, NAN]], ([0, -100],), -math.log(E), [[E - 1, 1 - E], [0, 0]]
    ),
    "every row ignored": Case(loss(), [[1, 2]], ([-100],), NAN, [[0, 0]]),
    "losses of special rows": Case(loss(reduction="none"), ODD_ROWS, ([0] * 5,)),
    "every option of the loss": Case(
        lambda x, target, weight, divisor: softly.cross_entropy(
            x, target, 0, weight=weight, divisor=divisor, label_smoothing=0.1, z_loss=0.1, scale=-2, softcap=3
        ),
        [[1, 2, 0], [INF, 0, 1]],
        ([1, 0, -100], [0.5, 2.0], 7),
    ),
    "a target out of range": Case(
        loss(), [[1, 2]], ([2],), NAN, [[NAN, NAN]], error=(ValueError, "target holds 2")
    ),
    "bad smoothing": Case(
        loss(label_smoothing=2), [[1, 2]], ([0],), error=(ValueError, "label_smoothing is 2")
    ),
    "a bad reduction": Case(loss(reduction="max"), [[1, 2]], ([0],), error=(ValueError, "reduction is")),
    "a target of floats": Case(loss(), [[1, 2]], ([0.0],), error=(TypeError, "target has dtype")),
    "an ignored token in an empty row": Case(
        logprob, [[0, 0], [-INF, -INF]], ([0, -100],), [-math.log(2), 0], [[0.5, -0.5], [0, 0]]
    ),
    "a negative temperature": Case(logprob, [[1, 2]], ([1], [-1.0]), [NAN], [[NAN, NAN]]),
    "a greedy row": Case(
        logprob,
        [[1, 2], [1, 2], [1, 2]],
        ([1, 0, 0], [0.0, 0.0, 1.0]),
        [0, -INF, math.log(E)],
        [[0, 0], [0, 0], [1 - E, E - 1]],
    ),
    "statistics of special rows": Case(all_stats, ODD_ROWS, ([0, -100, 1, 0, 0], [1, 2, 0.5, 1, 0.0])),
    "a token out of range": Case(
        logprob, [[1, 2]], ([-1],), [NAN], [[NAN, NAN]], error=(ValueError, "tokens holds -1")
    ),
    "special segments": Case(
        by_offsets(softly.segment_softmax),
        [1, 2, -INF, -INF, 5],
        ([0, 2, 2, 4, 5],),
        [E, 1 - E, NAN, NAN, 1],
    ),
    "the logsumexp of special segments": Case(
        by_offsets(softly.segment_logsumexp), [1, 2, -INF, -INF, INF], ([0, 2, 2, 4, 5],)
    ),
    "segments by an index": Case(by_index, [[1, 0], [3, -INF], [2, 0]], ([2, 0, 2],)),
    "offsets of floats": Case(
        by_offsets(softly.segment_softmax), [1, 2], ([0.0, 2.0],), error=(TypeError, "offsets has dtype")
    ),
    "KL where both sides mask a class": Case(
        lambda x, p: softly.kl_divergence(p, x),
        [0, 0, -INF],
        ([0, math.log(3), -INF],),
        0.75 * math.log(3) - math.log(2),
        [0.25, -0.25, 0],
    ),
    "JS of special rows": Case(lambda x: softly.js_divergence(x, x.flip(1), reduction="none"), ODD_ROWS),
    "a divergence's rows that do not count": Case(
        lambda x, counted: softly.kl_divergence(x, 2 * x, counted=counted),
        [[0, 1], [INF, 0]],
        ([True, False],),
    ),
    "a bad beta": Case(lambda x: softly.js_divergence(x, x, beta=1), [1, 2], error=(ValueError, "beta is 1")),
    "a draw": Case(
        lambda x, seed: softly.sample(x, seed=seed, step=0, top_k=1) + 0 * x.nan_to_num(0, 0, 0).sum(-1),
        [[1, 2], [NAN, 0]],
        ([5, 6],),
        [1, -1],
    ),
    "a bad setting of a draw": Case(
        lambda x: softly.sample(x, seed=1, step=0, top_p=2), [1, 2], error=(ValueError, "top_p is 2")
    ),
}
STATED = {name: case for name, case in CASES.items() if case.value is not None or case.error}


def plain(function, x, *others, **options):
    x = x.clone().requires_grad_()
    value = function(x, *others)
    return value, torch.autograd.grad(value.sum(), x, **options)[0]


def without_grad(function, *tensors):
    with torch.no_grad():
        value = function(*tensors)
    return value, plain(function, *tensors)[1]


def create_graph(*arguments):
    return plain(*arguments, create_graph=True)


def checkpointed(function, *tensors):
    return plain(lambda *t: torch.utils.checkpoint.checkpoint(function, *t, use_reentrant=False), *tensors)


def func_grad(function, *tensors):
    def summed(*tensors):
        value = function(*tensors)
        return value.sum(), value

    gradient, value = torch.func.grad(summed, has_aux=True)(*tensors)
    return value, gradient


def twice(tensor):
    return torch.stack([tensor, tensor])


def vmap_of_all(function, *tensors):
    return [each[1] for each in plain(torch.vmap(function), *map(twice, tensors))]


def vmap_of_x(function, x, *others):
    return [each[1] for each in plain(torch.vmap(lambda x: function(x, *others)), twice(x))]


def vmap_of_func_grad(function, *tensors):
    return [each[1] for each in torch.vmap(lambda *t: func_grad(function, *t))(*map(twice, tensors))]


def compiled(function, *tensors):
    torch.compiler.reset()
    return plain(torch.compile(function, backend="aot_eager"), *tensors)


ROUTES = [
    without_grad,
    create_graph,
    checkpointed,
    func_grad,
    vmap_of_all,
    vmap_of_x,
    vmap_of_func_grad,
    compiled,
]


def tensors_of(case, device):
    x = torch.tensor(case.x, dtype=torch.float32, device=device)
    return x, *[torch.tensor(other, device=device) for other in case.others]


def raises(case, device):
    return case.error is not None and (case.value is None or device == "cpu")


def assert_same(actual, expected, tolerance):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=0, equal_nan=True)


@pytest.mark.parametrize("case", STATED.values(), ids=STATED)
def test_the_plain_route_gives_the_stated_answer(case, backend):
    tensors = tensors_of(case, backend)
    if raises(case, backend):
        with pytest.raises(case.error[0], match=case.error[1]):
            plain(case.function, *tensors)
        return
    for actual, stated in zip(plain(case.function, *tensors), (case.value, case.gradient), strict=True):
        if stated is not None:
            assert_same(actual, actual.new_tensor(stated), 4e-6)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_route_agrees_with_the_plain_one(case, route, backend):
    tensors = tensors_of(case, backend)
    if raises(case, backend):
        with pytest.raises(case.error[0], match=case.error[1]):
            route(case.function, *tensors)
        return
    # vmap divides a sum of losses apart from the kernel, which may round the last bit otherwise.
    tolerance = 2**-22 if route.__name__.startswith("vmap") else 0
    assert_same(tuple(route(case.function, *tensors)), plain(case.function, *tensors), tolerance)


TARGET = torch.tensor([0, 2])
SMOOTH = {
    "softmax": (lambda x: softly.softmax(x, 0)[0].sum(), lambda x: x.softmax(0)[0].sum()),
    "logsumexp": (lambda x: softly.logsumexp(x, None), lambda x: x.logsumexp((0, 1))),
    "loss": (
        lambda x: softly.cross_entropy(x, TARGET),
        lambda x: torch.nn.functional.cross_entropy(x, TARGET),
    ),
    "logprob": (lambda x: logprob(x, TARGET).sum(), lambda x: x.log_softmax(1)[[0, 1], TARGET].sum()),
    "segments": (
        lambda x: softly.segment_softmax(x, offsets=TARGET)[0].sum(),
        lambda x: x.softmax(0)[0].sum(),
    ),
}


def hessian(function, x):
    return torch.func.jacrev(torch.func.jacrev(function))(x)


def penalty_of_each_sample(function, x):
    return plain(lambda x: torch.vmap(torch.func.grad(function))(x).square(), torch.stack([x, 2 * x]))


def penalty_through_abs(function, x):
    """The derivative of abs's derivative is a tensor of zeros that has no memory."""
    x = x.clone().requires_grad_()
    [gradient] = torch.autograd.grad((function(x) - 9).abs(), x, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), x)


def compiled_backward(function, x):
    torch.compiler.reset()
    value = function(x := x.clone().requires_grad_())
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
        value.backward()
    return x.grad


@pytest.mark.parametrize(
    "derivative", [hessian, penalty_of_each_sample, penalty_through_abs, compiled_backward]
)
@pytest.mark.parametrize(("ours", "theirs"), SMOOTH.values(), ids=SMOOTH)
def test_further_derivatives_are_those_of_pytorch(ours, theirs, derivative):
    x = torch.tensor([[0.5, -1, 2], [1, 0.25, -3]], dtype=torch.float64)
    torch.testing.assert_close(derivative(ours, x), derivative(theirs, x))


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_a_draw_takes_any_valid_out_while_a_mode_looks_on(shape):
    from torch.utils.flop_counter import FlopCounterMode

    out = torch.zeros(shape, dtype=torch.int32)
    with FlopCounterMode(display=False):
        assert softly.sample(torch.tensor([[0.0, 1], [1, 0]]), out=out, temperature=0) is out
    assert out.flatten().tolist() == [1, 0]
