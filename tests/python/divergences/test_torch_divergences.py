"""The divergences' derivatives in PyTorch, also under its transforms and its compiler."""

import math

import pytest

import softly
from support import check_operators, logits

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")
each_function = pytest.mark.parametrize(
    "function",
    [softly.kl_divergence, lambda *arrays, **options: softly.js_divergence(*arrays, beta=0.3, **options)],
    ids=["kl", "js"],
)


def pair(*shape, device="cpu", dtype=torch.float64):
    return [torch.from_numpy(logits(*shape, seed=seed)).to(device, dtype).requires_grad_() for seed in (0, 1)]


@each_function
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_first_and_second_derivatives_are_those_of_finite_differences(function, reduction, backend):
    options = {
        "axis": 1,
        "temperature": torch.tensor([[0.7], [2.0]], device=backend),
        "counted": torch.tensor([[[True, False, True]]], device=backend),
        "reduction": reduction,
    }
    arrays, mask = pair(2, 4, 3, device=backend), torch.tensor([[0], [-math.inf], [0], [0]], device=backend)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda p, q: function(p + mask, q + mask, **options), arrays)
        assert check(lambda p: function(p + mask, arrays[1].detach(), **options), arrays[:1])


def test_a_class_that_only_q_masks_leaves_q_its_gradient():
    p, q = torch.zeros(2, requires_grad=True), torch.tensor([0, -math.inf], requires_grad=True)
    of_p, of_q = torch.autograd.grad(softly.kl_divergence(p, q, temperature=2), (p, q))
    assert of_p.isnan().all()
    assert of_q.tolist() == [0.25, -0.25]


@each_function
def test_each_side_gets_a_gradient_of_its_own_type_and_autocast_changes_nothing(function, backend):
    p, q = pair(3, 50, device=backend, dtype=torch.float32)
    narrow = q.detach().bfloat16().requires_grad_()
    with torch.autocast(backend, torch.bfloat16):
        value = function(p, narrow)
    assert torch.equal(value, function(p, narrow.float()))
    assert [each.dtype for each in torch.autograd.grad(value, (p, narrow))] == [torch.float32, torch.bfloat16]


@each_function
@pytest.mark.parametrize("options", [{}, {"reduction": "none"}, {"divisor": 3}])
def test_vmap_gives_each_sample_its_own_value_and_gradients(function, options):
    p, q = (each.detach() for each in pair(3, 4, 9))
    counted = torch.arange(12).view(3, 4) % 5 != 0

    def step(p, q, counted):
        return torch.func.grad_and_value(
            lambda *x: function(*x, counted=counted, **options).sin().sum(), (0, 1)
        )(p, q)

    gradients, values = torch.vmap(step, (0, None, 0))(p, q[0], counted)
    for k in range(3):
        torch.testing.assert_close(
            ((gradients[0][k], gradients[1][k]), values[k]), step(p[k], q[0], counted[k])
        )


@each_function
def test_a_call_compiles_whole_and_its_operators_pass_opcheck(function, backend):
    torch.compiler.reset()

    def loss(p, q):
        return function(p, q, temperature=2.0, counted=p[:, 0] > -1)

    compiled = torch.compile(
        loss, fullgraph=True, dynamic=True, backend="inductor" if backend == "cuda" else "aot_eager"
    )
    for shape in [(6, 40), (9, 3000)]:
        arrays = pair(*shape, device=backend, dtype=torch.float32)
        steps = [(value, torch.autograd.grad(value, arrays)) for value in (compiled(*arrays), loss(*arrays))]
        torch.testing.assert_close(*steps, rtol=0, atol=0)
    arrays = pair(3, 5, device=backend)
    seen = check_operators(lambda: loss(arrays[0].detach(), arrays[1]).backward())
    assert seen == ["softly::divergence", "softly::divergence_gradient"]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["kl", "js"])
@pytest.mark.parametrize(
    ("classes", "dtype"), [(50257, torch.bfloat16), (9000, torch.float32), (30000, torch.float64)]
)
def test_a_batch_so_large_that_it_takes_no_clusters_has_the_same_bits(kind, classes, dtype):
    function, generator = getattr(softly, f"{kind}_divergence"), torch.Generator("cuda").manual_seed(0)
    p, noise = torch.randn(2, 2000, classes, device="cuda", dtype=dtype, generator=generator)
    q = p + noise * torch.logspace(-2, 0.5, 2000, device="cuda", dtype=dtype)[:, None]
    counted = torch.arange(2000, device="cuda") != 500

    def results(rows):
        sides = [each[rows].detach().requires_grad_() for each in (p, q)]
        values = function(*sides, counted=counted[rows], reduction="none")
        plan = softly.explain(p[rows], operation=f"{kind}_divergence", q=q[rows])
        return "clusters" in plan, values, *torch.autograd.grad(values.sum(), sides)

    few = slice(None, None, 250)
    (large_has_clusters, *large), (small_has_clusters, *small) = results(slice(None)), results(few)
    assert (large_has_clusters, small_has_clusters) == (False, True)
    assert all(torch.equal(a[few], b) for a, b in zip(large, small, strict=True))
