"""Code that runs with PyTorch's functions runs with ours: in forward mode, traced, compiled and exported."""

import numpy as np
import pytest

import softly
from support import pytorch_geometric

torch = pytest.importorskip("torch")
F = torch.nn.functional

X = torch.tensor([[0.5, -1, 2], [1, 0.25, -3]], dtype=torch.float64)
TARGET = torch.tensor([0, 2])
PAIRS = {
    "softmax": (lambda x: softly.torch.softmax(x, 0), lambda x: torch.softmax(x, 0)),
    "log_softmax": (lambda x: softly.torch.log_softmax(x, axis=1), lambda x: torch.log_softmax(x, axis=1)),
    "logsumexp": (
        lambda x: softly.torch.logsumexp(x=x, axis=1, keepdims=True),
        lambda x: torch.logsumexp(x=x, axis=1, keepdims=True),
    ),
    "cross_entropy": (lambda x: softly.torch.cross_entropy(x, TARGET), lambda x: F.cross_entropy(x, TARGET)),
    "segment_softmax": (lambda x: softly.torch.segment_softmax(x, ptr=TARGET), lambda x: x.softmax(0)),
    "a scale and a sink": (
        lambda x: softly.softmax(x, scale=x[:, 0], sink=x[:, 1], bias=x[0], softcap=2),
        lambda x: torch.cat([2 * torch.tanh(x * x[:, :1] / 2) + x[0], x[:, 1:2]], 1).softmax(1)[:, :3],
    ),
    "the scale of a logsumexp": (
        lambda x: softly.logsumexp(x, 0, scale=x[0, 0]),
        lambda x: (x * x[0, 0]).logsumexp(0),
    ),
    "the scale of a loss": (
        lambda x: softly.cross_entropy(x, TARGET, scale=x[0, 2]),
        lambda x: F.cross_entropy(x * x[0, 2], TARGET),
    ),
    "entropy": (
        lambda x: softly.token_stats(x, TARGET).entropy,
        lambda x: -(x.softmax(1) * x.log_softmax(1)).sum(1),
    ),
    "KL": (
        lambda x: softly.kl_divergence(x, x.flip(1)),
        lambda x: F.kl_div(x.flip(1).log_softmax(1), x.softmax(1), reduction="batchmean"),
    ),
}
each_pair = pytest.mark.parametrize(("ours", "theirs"), PAIRS.values(), ids=PAIRS)


def by_dual_tensors(function):
    def tangent(x):
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x, x.cos())
            return tuple(torch.autograd.forward_ad.unpack_dual(function(dual)))

    return tangent


jacfwd, jacrev = torch.func.jacfwd, torch.func.jacrev
DERIVATIVES = {
    "dual tensors": by_dual_tensors,
    "jacfwd": jacfwd,
    "jacrev": jacrev,
    "hessian": torch.func.hessian,
    "jacrev twice": lambda function: jacrev(jacrev(function)),
    "jacrev of jacfwd": lambda function: jacrev(jacfwd(function)),
    "jacfwd twice": lambda function: jacfwd(jacfwd(function)),
}


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
@each_pair
def test_derivatives_in_any_mode_are_those_of_pytorch(ours, theirs, derivative):
    torch.testing.assert_close(derivative(ours)(X.clone()), derivative(theirs)(X.clone()))


TRANSFORMS = {
    "grad": lambda function: torch.func.grad(lambda x: function(x).square().sum()),
    "per-sample grad": lambda function: (
        lambda x: torch.vmap(TRANSFORMS["grad"](function))(torch.stack([x, 2 * x]))
    ),
    "jvp": lambda function: lambda x: torch.func.jvp(function, (x,), (x.cos(),)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@each_pair
def test_torch_func_works_inside_one_compiled_graph(ours, theirs, transform):
    torch.compiler.reset()
    compiled = torch.compile(transform(ours), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(X), transform(theirs)(X))


def test_a_scale_of_zero_has_its_gradient_and_masked_logits_add_nothing(backend, torch_has_the_gpu):
    x = torch.tensor([[1, 3, -torch.inf, torch.nan]], device=backend)
    scale = torch.zeros((), device=backend, requires_grad=True)
    softly.log_softmax(x, scale=scale, lengths=3)[0, 0].backward()
    assert scale.grad == -1
    scale.grad = None
    softly.cross_entropy(x[:, :3].bfloat16(), TARGET[:1].to(backend), scale=scale).backward()
    assert scale.grad == 1


def test_an_array_that_cannot_be_the_scale_of_a_loss_is_refused():
    with pytest.raises(ValueError, match=r"scale has shape \[3\]"):
        softly.cross_entropy(X, TARGET, scale=X[0])
    with pytest.raises(ValueError, match="scale is an array; with inplace_gradient=True"):
        softly.cross_entropy(X.clone(), TARGET, scale=X[0, 0], inplace_gradient=True)


CHANGING = {
    "softmax": lambda x, number: softly.softmax(x, scale=number),
    "cross_entropy": lambda x, number: softly.cross_entropy(x, TARGET.to(x.device), scale=number),
    "token_stats": lambda x, number: softly.token_stats(x, TARGET.to(x.device), temperature=number).logprob,
    "kl_divergence": lambda x, number: softly.kl_divergence(x, 2 * x, temperature=number),
    "linear_token_stats": lambda x, number: (
        softly.linear_token_stats(x, x.T @ x, TARGET.to(x.device), temperature=number).logprob
    ),
    "sample": lambda x, number: (
        softly.sample_details(x, temperature=number, uniform=0.5, logprobs="tempered").logprob
    ),
}


@pytest.mark.parametrize("function", CHANGING.values(), ids=CHANGING)
def test_a_float_that_changes_in_each_step_does_not_recompile(function, backend, torch_has_the_gpu):
    """PyTorch itself takes a float for a constant until it has seen a second value."""
    torch.compiler.reset()
    compiled, x = torch.compile(function, fullgraph=True, backend="aot_eager"), X.float().to(backend)
    for step, number in enumerate([0.3, 0.4, 0.7, 1.0, 2.1]):
        with torch.compiler.set_stance("default" if step < 2 else "fail_on_recompile"):
            torch.testing.assert_close(compiled(x, number), function(x, number))


def test_under_dynamic_shapes_the_defaults_stay_numbers():
    def step(x, target):
        return softly.cross_entropy(softly.softmax(x, scale=0.5), target)

    def inspect(graph, _):
        graphs.append(graph.code)
        return graph

    graphs = []
    torch.compiler.reset()
    torch.compile(step, dynamic=True, fullgraph=True, backend=inspect)(X, TARGET)
    assert ["ones" in code for code in graphs] == [False]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(3, 3), softly.torch.Softmax(), softly.torch.LogSoftmax(0)
        )
        self.loss = softly.torch.CrossEntropyLoss()

    def forward(self, x, target):
        x = self.layers(softly.torch.softmax(x, axis=-1))
        return self.loss(x, target), softly.torch.logsumexp(x, 1)


def test_fx_records_each_function_as_one_node():
    model, arguments = Model(), (X.float(), TARGET)
    traced = torch.fx.symbolic_trace(model)
    targets = [node.target for node in traced.graph.nodes]
    assert targets.count(softly.torch.softmax) == 2
    torch.testing.assert_close(traced(*arguments), model(*arguments), rtol=0, atol=0)


class Graph(torch.nn.Module):
    def forward(self, x, index):
        return (softly.torch.segment_softmax(x, index, num_nodes=3),)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "dynamo"), [(Model, True), (Model, False), (Graph, True)])
def test_a_model_exports_to_onnx(kind, dynamo, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    if kind is Graph or not dynamo:
        pytorch_geometric()  # which skips where TorchScript is gone
    model, arguments = kind().eval(), (X.float(), TARGET)
    torch.onnx.export(model, arguments, tmp_path / "model.onnx", dynamo=dynamo, input_names=["x", "ids"])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(None, {"x": 2 * X.float().numpy(), "ids": TARGET.numpy()})
    for theirs, ours in zip(found, model(2 * X.float(), TARGET), strict=True):
        np.testing.assert_allclose(theirs, ours.detach(), 1e-5)
