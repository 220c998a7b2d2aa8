"""inplace_gradient=True gives the right gradient or raises, in every mode of autograd."""

import contextlib
import functools
import itertools

import pytest

import softly
from support import logits

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")

from torch.autograd.graph import save_on_cpu, saved_tensors_hooks  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402


def loss(z, in_place=True, **options):
    target = torch.zeros(len(z), dtype=torch.int64, device=z.device)
    return softly.cross_entropy(z, target, inplace_gradient=in_place, **options)


def leaf(device, dtype=torch.float32):
    return torch.from_numpy(logits(3, 5)).to(device, dtype).requires_grad_()


def plainly(function, x):
    return function(x)


def under(context):
    def run(function, x):
        with context():
            return function(x)

    return run


def copying_hooks():
    return saved_tensors_hooks(torch.clone, lambda saved: saved)


def aliasing_hooks():
    return saved_tensors_hooks(torch.detach, lambda saved: saved)


MODES = {
    "plain": plainly,
    "reentrant checkpoint": functools.partial(checkpoint, use_reentrant=True),
    "checkpoint": functools.partial(checkpoint, use_reentrant=False),
    "offloading": under(save_on_cpu),
    "hooks that copy": under(copying_hooks),
    "hooks that alias": under(aliasing_hooks),
    "compile": lambda function, x: torch.compile(function, backend="aot_eager")(x),
}


class AddsATerm(torch.autograd.Function):
    """The usual way to bring in an auxiliary loss."""

    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return z

    @staticmethod
    def backward(ctx, upstream):
        return upstream + 0.1 * ctx.saved_tensors[0]


# Each gives the logits, and another term of the objective. tanh needs its result, and sin its argument.
MODELS = {
    "the input itself": lambda x: (x, 0),
    "a product": lambda x: (x * 1, 0),
    "a view of a product": lambda x: ((x * 1).view(1, 3, 5)[0], 0),
    "a node that needs its result": lambda x: (x.tanh(), 0),
    "a view of such a result": lambda x: (x.tanh()[:], 0),
    "such a result written to a view": lambda x: ((x * 1)[:].tanh_(), 0),
    "a function that saves and returns its argument": lambda x: (AddsATerm.apply(x * 1), 0),
    "logits that another node needs": lambda x: (z := x * 1, z.sin().sum()),
}


def gradient_or_error(objective, device):
    torch.compiler.reset()
    x = leaf(device)
    before = x.detach().clone()
    try:
        objective(x).backward()
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
        return None
    assert torch.equal(x, before)
    return x.grad


@pytest.mark.parametrize("inside", ["both", "the model", "the loss"])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_the_gradient_is_right_or_autograd_raises(mode, model, inside, backend):
    def finish(z, term, in_place=True):
        return 2 * loss(z, in_place) + term

    def objective(x):
        if inside == "both":
            return mode(lambda x: finish(*model(x * 1)), x)
        z, term = mode(model, x * 1) if inside == "the model" else model(x * 1)
        return finish(z, term) if inside == "the model" else mode(lambda z: finish(z, 0), z) + term

    gradient = gradient_or_error(objective, backend)
    if gradient is None:  # a reentrant checkpoint has saved the argument that it returns
        assert (mode, inside) == (MODES["reentrant checkpoint"], "the model")
    else:
        torch.testing.assert_close(gradient, gradient_or_error(lambda x: finish(*model(x), False), backend))


@pytest.mark.parametrize("context", [contextlib.nullcontext, save_on_cpu, copying_hooks, aliasing_hooks])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_second_backward_repeats_the_first_or_raises(context, dtype, backend):
    x = leaf(backend, dtype)
    with context():
        doubled = 2 * loss(x * 1)
    [first] = torch.autograd.grad(doubled, x, retain_graph=True)
    first = first.clone()
    torch.testing.assert_close(first, torch.autograd.grad(2 * loss(x, False), x)[0])
    if context is contextlib.nullcontext:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            torch.autograd.grad(doubled, x)
    else:
        assert torch.equal(torch.autograd.grad(doubled, x)[0], first)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_an_evaluation_leaves_the_logits_alone(context, backend):
    x = leaf(backend)
    with context():
        z = x * 1
        assert loss(z) == loss(x, False)
    assert torch.equal(z, x)


def test_a_leaf_is_never_overwritten(backend):
    torch.testing.assert_close(
        gradient_or_error(loss, backend), gradient_or_error(lambda x: loss(x, False), backend)
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_logits_of_a_linear_layer_become_their_gradient(dtype, backend):
    head = torch.nn.Linear(5, 7, device=backend, dtype=dtype)
    for bias, batch in itertools.product((head.bias, None), ((), (1,))):
        held = torch.nn.functional.linear(leaf(backend, dtype).view(*batch, 3, 5), head.weight, bias)
        z, addresses = held.view(3, 7), []
        z.register_hook(lambda gradient, seen=addresses: seen.append(gradient.data_ptr()))
        loss(z).backward()
        assert addresses == [z.data_ptr()]


def test_small_float16_gradients_survive_under_a_loss_scale(backend):
    x = torch.zeros(1, 32768, dtype=torch.float16, device=backend, requires_grad=True)
    scaler = torch.amp.GradScaler(backend, init_scale=1024)
    scaler.scale(loss(x * 1, divisor=4096)).backward()
    assert (x.grad[0, 1:] == 2**-17).all()


def test_torch_func_overwrites_nothing_and_a_second_derivative_is_refused(backend):
    x = leaf(backend)
    wanted = torch.func.grad(lambda x: loss(x, False))(x)
    assert torch.equal(torch.func.grad(lambda x: loss(x * 1))(x), wanted)
    with pytest.raises(ValueError, match="no second derivative"):
        torch.autograd.grad(loss(x * 1), x, create_graph=True)
