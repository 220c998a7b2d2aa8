"""The divergences from hidden states have their definition's values and gradients, however they are cut."""

import functools
import itertools
import math

import pytest

import softly
from support import check_operators

torch = pytest.importorskip("torch")

from linear_cases import SCHEDULES, memories_of, operands, peak_bytes, with_gradients  # noqa: E402

pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")
each_kind = pytest.mark.parametrize("kind", ["kl", "js"])
NAMES = ["p_hidden", "p_head", "p_head_bias", "q_hidden", "q_head", "q_head_bias"]
SIZES = [((3, 401), (12, 7), 203), ((2, 35), (300, 200), 2051)]


def two_models(rows, widths, classes, dtype=torch.float64, device="cpu", frozen=()):
    """Each side's three arrays, and which rows count."""
    (p, target), (q, _) = (operands(rows, width, classes, dtype, device) for width in widths)
    return [
        array.requires_grad_(name not in frozen) for name, array in zip(NAMES, p + q, strict=True)
    ], target >= 0


def linear(kind, arrays, **options):
    return getattr(softly, f"linear_{kind}_divergence")(**dict(zip(NAMES, arrays, strict=True)), **options)


def two_steps(kind, arrays, **options):
    sides = []
    for side, own in zip("pq", (arrays[:3], arrays[3:]), strict=True):
        logits = torch.nn.functional.linear(*[array.double() for array in own]) * options.pop(
            f"{side}_scale", 1
        )
        cap = options.pop(f"{side}_softcap", None)
        sides.append(cap * (logits / cap).tanh() if cap else logits)
    return getattr(softly, f"{kind}_divergence")(*sides, **options)


def memories(kind, arrays, **options):
    named = dict(zip(NAMES[1:], arrays[1:], strict=True))
    return memories_of(
        functools.partial(
            softly.explain, arrays[0], operation=f"linear_{kind}_divergence", **named, **options
        )
    )


def check_every_schedule(kind, arrays, **options):
    wanted, found = (
        with_gradients(two_steps(kind, arrays, **options), arrays),
        memories(kind, arrays, **options),
    )
    for memory in (None, *found.values()):
        got = with_gradients(linear(kind, arrays, memory=memory, **options), arrays)
        torch.testing.assert_close(got, wanted, rtol=1e-10, atol=1e-11)
    return set(found)


@each_kind
@pytest.mark.parametrize(
    "frozen", [NAMES[:3], NAMES[3:], [], NAMES[1:3] + NAMES[4:]], ids=["p", "q", "none", "heads"]
)
def test_either_side_or_both_get_their_gradients_by_every_schedule(kind, frozen, backend):
    seen = set()
    for size, reduction in itertools.product(SIZES, ["mean", "none"]):
        arrays, counted = two_models(*size, device=backend, frozen=frozen)
        seen |= check_every_schedule(
            kind, arrays, reduction=reduction, counted=counted if size == SIZES[0] else None
        )
    has_head_sums = not {NAMES[1], NAMES[4]} <= set(frozen)  # without those, keeping the logits saves nothing
    assert seen == {each for each in SCHEDULES if has_head_sums or each != "kept"}


@each_kind
def test_each_side_has_its_own_scale_and_cap_and_each_row_its_temperature(kind, backend):
    for size in SIZES:
        arrays, counted = two_models(*size, device=backend)
        options = {"p_scale": 0.7, "p_softcap": 3.0, "q_scale": 1.3, "counted": counted[:1], "divisor": 11}
        temperature = torch.tensor([[0.5], [1], [2]], device=backend)[: size[0][0]]
        check_every_schedule(
            kind, arrays, temperature=temperature, **options, **{"beta": 0.2} if kind == "js" else {}
        )


@each_kind
def test_a_row_that_is_not_counted_may_hold_anything(kind, backend):
    arrays, counted = two_models(700, (8, 4), 50, device=backend)
    wanted = with_gradients(two_steps(kind, arrays, counted=counted), arrays)
    arrays[0] = arrays[0].detach().masked_fill(~counted[:, None], math.nan).requires_grad_()
    for memory in memories(kind, arrays, counted=counted).values():
        torch.testing.assert_close(
            with_gradients(linear(kind, arrays, counted=counted, memory=memory), arrays), wanted
        )


@each_kind
@pytest.mark.parametrize("scale", [1, 2**16])
def test_float16_keeps_its_digits_under_a_loss_scale(kind, scale, backend):
    arrays, _ = two_models(600, (16, 8), 4000, torch.float32, backend)
    exact = [array.detach().half().double().requires_grad_() for array in arrays]
    wanted = with_gradients(two_steps(kind, exact), exact, scale)[1]
    with torch.autocast(backend, torch.float16):
        for memory in memories(kind, arrays).values():
            got = with_gradients(linear(kind, arrays, memory=memory), arrays, scale)[1]
            assert all((a - b).norm() < 0.003 * b.norm() for a, b in zip(got, wanted, strict=True))


@each_kind
@pytest.mark.parametrize("cold", [1e-3, 1e-6, 1e-30])
@pytest.mark.parametrize("is_counted", [False, True])
def test_a_cold_row_does_not_cost_the_others_their_float16_digits(kind, cold, is_counted, backend):
    arrays, _ = two_models(16, (16, 8), 4000, torch.float32, backend)
    for array in arrays[::3]:
        array.data[0] = 0  # so that the biases give the cold row one class, and so no gradient
    for array in arrays[2::3]:
        array.data[0] = array.data.max() + 1
    options = {"temperature": torch.tensor([cold] + [1.0] * 15, device=backend)}
    options["counted"] = torch.arange(16, device=backend) >= (not is_counted)
    exact = [array.detach().half().double().requires_grad_() for array in arrays]
    wanted = with_gradients(two_steps(kind, exact, **options), exact)[1]
    with torch.autocast(backend, torch.float16):
        for memory in memories(kind, arrays, **options).values():
            got = with_gradients(linear(kind, arrays, memory=memory, **options), arrays)[1]
            assert all((a - b).norm() < 0.005 * b.norm() for a, b in zip(got, wanted, strict=True))


@each_kind
@pytest.mark.parametrize("frozen", [NAMES[:3], []], ids=["p", "none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_temporaries_stay_within_memory(kind, frozen, dtype, backend):
    for size in [((2, 300), (64, 32), 700), ((2, 70), (200, 100), 1500)]:
        arrays, counted = two_models(*size, dtype, backend, frozen)
        for memory in memories(kind, arrays, counted=counted).values():
            step = lambda: with_gradients(linear(kind, arrays, counted=counted, memory=memory), arrays)  # noqa: B023, E731
            assert peak_bytes(step, backend)[0] <= memory


@each_kind
def test_a_narrower_model_is_widened_and_a_call_compiles_whole(kind, backend):
    torch.compiler.reset()
    arrays, counted = two_models(40, (6, 4), 70, torch.float32, backend, NAMES[:3])
    arrays[:3] = [array.bfloat16() for array in arrays[:3]]
    wanted = with_gradients(two_steps(kind, arrays, counted=counted).float(), arrays)
    compiled = torch.compile(linear, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(with_gradients(compiled(kind, arrays, counted=counted), arrays), wanted)
    seen = check_operators(lambda: with_gradients(linear(kind, arrays), arrays), second_derivatives=False)
    assert seen == ["softly::linear_divergence", "softly::linear_divergence_gradient"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"q_hidden": torch.zeros(4, 2)},
            r"q_hidden has shape \[4, 2\]; it must have the rows of p_hidden, \[3\]",
        ),
        (
            {"q_head": torch.zeros(6, 2)},
            r"q_head has shape \[6, 2\]; it must have the classes of p_head, \[5\]",
        ),
        ({"q_head": torch.zeros(5, 4)}, r"q_head has shape \[5, 4\]; for q_hidden of shape"),
        ({"counted": torch.ones(2, dtype=torch.bool)}, r"counted has shape \[2\]"),
        ({"p_scale": 0}, "p_scale is 0"),
        ({"q_softcap": -1}, "q_softcap is -1"),
    ],
)
def test_a_bad_argument_is_refused_by_name(change, message):
    call = {"p_hidden": torch.zeros(3, 4), "p_head": torch.zeros(5, 4), "q_hidden": torch.zeros(3, 2)}
    with pytest.raises(ValueError, match=message):
        softly.linear_kl_divergence(**call | {"q_head": torch.zeros(5, 2)} | change)
