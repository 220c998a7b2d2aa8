"""Compilers and tracers hold the sampler as operators, and never repeat a draw by accident."""

import pytest

import softly
from support import check_operators, logits

torch = pytest.importorskip("torch")

X, FLAT = torch.from_numpy(logits(4, 3, 200)), torch.zeros(8, 4096)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def whole(function, backend="aot_eager"):
    return torch.compile(function, fullgraph=True, backend=backend)


def all_three(x, step):
    settings = {
        "temperature": torch.tensor([0, 1, 1, 2]),
        "top_k": [50, 5, 0, 9],
        "seed": 2**64 - 1,
        "step": step,
    }
    out = torch.empty(4, 1, dtype=torch.int32)
    tokens = softly.sample(x[:, 0], out=out, history=x[:, 0].topk(2)[1], presence_penalty=1, **settings)
    details = softly.sample_details(x[:, 1], top_n=2, **settings)
    return tokens, *details, *softly.verify_draft(x, x[:, :2].argmax(-1), x[:, :2] * 0.9, **settings)


def test_seeded_calls_compile_whole_to_the_eager_results_and_a_new_step_needs_no_new_graph():
    graphs = []
    compiled = whole(all_three, lambda graph, _: graphs.append(graph) or graph)
    for step in range(5):
        torch.testing.assert_close(compiled(X, step), all_three(X, step), rtol=0, atol=0)
    assert len(graphs) <= 2


def test_the_operators_pass_opcheck():
    assert len(set(check_operators(lambda: all_three(X, 1)))) == 3


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_fresh_draws_differ_between_calls_and_runs_and_follow_manual_seed(backend):
    def draws(x):
        y, drafts = x * 2, torch.zeros(8, 0, dtype=torch.int64)
        verified = softly.verify_draft(y[:, None], drafts).tokens[:, 0]
        return y.sum(), softly.sample(y), softly.sample(y), softly.sample_details(y).tokens, verified

    def run(function):
        torch.manual_seed(0)
        return [
            tuple(each.tolist()) for _ in range(3) for each in function(FLAT.clone().requires_grad_())[1:]
        ]

    compiled = whole(draws, backend)
    first = run(compiled)
    assert len(set(first)) == 12
    assert run(compiled) == first


class Program(torch.nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.settings = settings

    def forward(self, x):
        return softly.sample(x, **self.settings)


def traced(how, program):
    from torch.fx.experimental.proxy_tensor import make_fx

    if how == "jit":
        if not hasattr(torch.jit, "trace"):
            pytest.skip("this PyTorch has no torch.jit.trace")
        return torch.jit.trace(program, FLAT, check_trace=False)
    if how == "make_fx":
        return make_fx(program)(FLAT)
    return torch.export.export(program, (FLAT,), strict=how == "strict export").module()


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("how", ["jit", "make_fx", "export", "strict export"])
def test_a_trace_draws_anew_or_is_refused(how):
    fresh = traced(how, Program())
    assert not torch.equal(fresh(FLAT), fresh(FLAT))
    assert traced(how, Program(temperature=0, seed=1, step=0))(FLAT).tolist() == [0] * 8
    with pytest.raises(Exception, match="every run would repeat one draw"):
        traced(how, Program(seed=1, step=0))


def test_fresh_draws_are_refused_under_vmap():
    with pytest.raises(ValueError, match=r"inside torch\.func and vmap, give seed and step"):
        torch.vmap(softly.sample)(FLAT)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"topk": 1}, TypeError, "unexpected keyword argument 'topk'"),
        ({"top_p": 2}, ValueError, "top_p is 2"),
        ({"top_k": 2.0}, TypeError, "top_k is 2.0"),
        ({"seed": 1}, ValueError, "seed is given without step"),
        ({"out": torch.zeros(8)}, TypeError, "out has dtype"),
        ({"out": torch.zeros(2, 4, dtype=torch.int64)}, ValueError, "out "),
    ],
)
def test_a_compiled_call_refuses_what_an_eager_one_does(settings, error, message):
    with pytest.raises(error, match=message):
        torch.compile(lambda x: softly.sample(x, **settings), backend="aot_eager")(FLAT)
