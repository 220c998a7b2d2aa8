"""The losses from hidden states have the values and gradients of their definition, however they are cut."""

import itertools
import math

import numpy as np
import pytest

import softly

torch = pytest.importorskip("torch")

from linear_cases import SCHEDULES, explain, linear, memories, operands, peak_bytes, two_steps, with_gradients  # noqa: E402

pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")

EXACT = {"rtol": 1e-10, "atol": 1e-11}
# Between them, these sizes take every schedule with several tiles.
SIZES = [((3, 401), 12, 203), ((2, 35), 300, 2051)]


def check_every_schedule(name, arrays, ids, **options):
    wanted = with_gradients(two_steps(name, arrays, ids, **options), arrays)
    found = memories(name, arrays, ids, **options)
    for memory in (None, *found.values()):
        got = with_gradients(linear(name, arrays, ids, memory=memory, **options), arrays)
        torch.testing.assert_close(got, wanted, **EXACT)
    return set(found)


@pytest.mark.parametrize("ignored", [0, 0.3])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_loss_is_right_by_every_schedule(reduction, ignored, backend):
    seen = set()
    for size in SIZES:
        arrays, target = operands(*size, device=backend, ignored=ignored)
        seen |= check_every_schedule("cross_entropy", arrays, target, reduction=reduction)
    assert seen == set(SCHEDULES[reduction == "none" :])


def test_the_loss_takes_all_its_options(backend):
    for size in SIZES:
        arrays, target = operands(*size, device=backend)
        options = {
            "weight": torch.linspace(0.5, 2, size[2], device=backend),
            "label_smoothing": 0.1,
            "z_loss": 0.01,
        }
        check_every_schedule("cross_entropy", arrays, target, scale=-0.7, softcap=3, **options)
        for divisor in (7, torch.tensor([7], device=backend)):
            check_every_schedule(
                "cross_entropy", arrays, target.clamp(0).int()[..., None], ignore_index=0, divisor=divisor
            )


def test_the_token_statistics_are_right_by_every_schedule(backend):
    for size in SIZES:
        arrays, tokens = operands(*size, device=backend)
        assert check_every_schedule("token_stats", arrays, tokens, temperature=0.7) == set(SCHEDULES[1:])
        each_sequence = torch.tensor([[0.5], [0], [2]], device=backend)[: size[0][0]]
        several = torch.stack([tokens, tokens.flip(1), tokens], -1)
        check_every_schedule("token_stats", arrays, several, temperature=each_sequence, softcap=4)


@pytest.mark.parametrize("frozen", [[0], [1], [2], [1, 2], [0, 1]])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_any_of_the_operands_may_be_frozen(frozen, reduction, backend):
    arrays, target = operands(*SIZES[0], device=backend)
    for place in frozen:
        arrays[place].requires_grad_(False)
    check_every_schedule("cross_entropy", arrays, target, reduction=reduction)
    check_every_schedule("token_stats", arrays, target)


def count_products(run):
    """As a multiple of the work of one, for hidden states that are 16 wide."""
    with torch.profiler.profile(record_shapes=True) as profile:
        run()
    shapes = [
        [s for s in event.input_shapes if s][-3:-1]
        for event in profile.events()
        if event.name in ("aten::mm", "aten::addmm")
    ]
    return sum(a[0] * a[1] * b[1] for a, b in shapes) / (1000 * 16 * 640)


@pytest.mark.parametrize(
    ("is_frozen", "ignored", "memory", "products"),
    [(False, 0, None, 3), (True, 0, None, 2), (False, 600, None, 1.2), (False, 0, 1 << 20, 4)],
)
def test_no_product_is_spent_on_a_frozen_head_or_on_ignored_rows(is_frozen, ignored, memory, products):
    arrays, target = operands(1000, 16, 640, torch.float32, bias=False, ignored=0)
    arrays[1].requires_grad_(not is_frozen)
    target[200 : 200 + ignored] = -100
    assert (
        count_products(lambda: linear("cross_entropy", arrays, target, memory=memory).backward()) == products
    )
    with torch.no_grad():
        assert count_products(lambda: linear("cross_entropy", arrays, target)) == 1 - ignored / 1000


def test_an_ignored_row_may_hold_anything(backend):
    arrays, target = operands(700, 8, 50, device=backend)
    wanted = with_gradients(two_steps("cross_entropy", arrays, target), arrays)
    arrays[0] = arrays[0].detach().masked_fill((target == -100)[:, None], math.nan).requires_grad_()
    for memory in memories("cross_entropy", arrays, target).values():
        got = with_gradients(linear("cross_entropy", arrays, target, memory=memory), arrays)
        torch.testing.assert_close(got, wanted, **EXACT)


def test_the_known_traps_are_avoided():
    hidden, head, bias = (
        torch.tensor([[1.0], [2], [3]]),
        torch.zeros(2, 1, requires_grad=True),
        torch.zeros(2, requires_grad=True),
    )
    losses = softly.linear_cross_entropy(hidden, head, torch.tensor([-100, 0, 1]), bias, reduction="none")
    losses.backward(torch.tensor([0.0, 2, -1]))
    assert (head.grad.flatten().tolist(), bias.grad.tolist()) == ([-3.5, 3.5], [-1.5, 1.5])
    loss = softly.linear_cross_entropy(
        hidden[:1], torch.tensor([[0.0], [1]]), torch.tensor([0]), torch.tensor([5.0, 0])
    )
    assert loss.item() == pytest.approx(0.0181499, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("rows", "width", "ignored"), [((), 5, 0), ((0, 3), 5, 0), (4, 0, 0), (4, 5, 1), (600, 2, 1)]
)
def test_one_row_no_rows_and_no_counted_row_are_as_in_two_steps(rows, width, ignored, dtype, backend):
    arrays, target = operands(rows, width, 7, dtype, backend, ignored=ignored)
    for name, options in [
        ("cross_entropy", {}),
        ("cross_entropy", {"reduction": "none"}),
        ("token_stats", {}),
    ]:
        got, wanted = (
            with_gradients(run(name, arrays, target, **options), arrays) for run in (linear, two_steps)
        )
        torch.testing.assert_close(got, wanted, rtol=0.01, atol=0.01, check_dtype=False, equal_nan=True)


def test_operands_may_have_any_strides_and_are_left_alone(backend):
    (hidden, head, bias), target = operands((4, 200), 24, 140, device=backend)
    arrays = [hidden[:, 1:, ::2], head.T.contiguous().T[::2, :12], bias[::2]]
    before = [array.detach().clone() for array in arrays]
    check_every_schedule("cross_entropy", arrays, target[:, 1:].clamp(max=69))
    assert all(map(torch.equal, arrays, before))


def relative_error(got, exact):
    return float((got.double() - exact).norm() / exact.norm())


@pytest.mark.parametrize("name", ["cross_entropy", "token_stats"])
@pytest.mark.parametrize(("dtype", "unit"), [(torch.bfloat16, 2**-8), (torch.float16, 2**-11)])
def test_a_16_bit_gradient_is_rounded_once_however_the_work_is_cut(name, dtype, unit, backend):
    """The logits stay unrounded. Rounding their gradient errs by 0.4 units, and so does rounding the sums."""
    arrays, ids = operands(4000, 16, 1501, dtype, backend)
    exact = [array.detach().double().requires_grad_() for array in arrays]
    wanted, gradients = with_gradients(two_steps(name, exact, ids), exact)
    for memory in memories(name, arrays, ids, logits_dtype=torch.float32).values():
        results, got = with_gradients(
            linear(name, arrays, ids, logits_dtype=torch.float32, memory=memory), arrays, 64
        )
        torch.testing.assert_close(results, wanted, rtol=2e-5, atol=2e-5, check_dtype=False)
        assert all(relative_error(a, 64 * b) < 0.8 * unit for a, b in zip(got, gradients, strict=True))


@pytest.mark.parametrize("scale", [2**-6, 1, 2**16, 2**24])
def test_float16_keeps_its_digits_under_any_loss_scale(scale, backend):
    """Unscaled, most of the logits' gradient is too small for float16. Scaled, some is too large."""
    arrays, target = operands(600, 16, 8000, torch.float32, backend)
    exact = [array.detach().half().double().requires_grad_() for array in arrays]
    wanted = with_gradients(two_steps("cross_entropy", exact, target, divisor=100), exact, scale)[1]
    with torch.autocast(backend, torch.float16):
        for memory in memories("cross_entropy", arrays, target).values():
            got = with_gradients(
                linear("cross_entropy", arrays, target, memory=memory, divisor=100), arrays, scale
            )[1]
            assert all(relative_error(a, b) < 0.003 for a, b in zip(got, wanted, strict=True))


@pytest.mark.parametrize("name", ["cross_entropy", "token_stats"])
@pytest.mark.parametrize("kind", ["float32", "bfloat16", "float16", "wide logits", "autocast", "sliced"])
def test_the_temporaries_stay_within_memory(name, kind, backend):
    dtype = torch.float32 if kind == "autocast" else getattr(torch, kind, torch.bfloat16)
    options = {"logits_dtype": torch.float32} if kind == "wide logits" else {}
    for size in [((2, 300), 64, 700), ((2, 70), 200, 1500)]:
        arrays, ids = operands(*size, dtype, backend)
        if kind == "sliced":
            arrays[0], ids = arrays[0][:, 1:], ids[:, 1:]
        with torch.autocast(backend, torch.bfloat16, enabled=kind == "autocast"):
            for least, more in itertools.product(memories(name, arrays, ids, **options).values(), (1, 1.3)):
                memory = int(least * more)
                step = lambda: with_gradients(linear(name, arrays, ids, memory=memory, **options), arrays)  # noqa: B023, E731
                assert peak_bytes(step, backend)[0] <= memory, explain(
                    name, arrays, ids, memory=memory, **options
                )


def test_by_default_a_gibibyte_of_logits_is_held_however_many_rows_there_are():
    head = torch.empty(128256, 4096, dtype=torch.float32, requires_grad=True)
    for rows, name in itertools.product((8192, 1 << 18), ("cross_entropy", "token_stats")):
        hidden = torch.empty(1, 4096, requires_grad=True).expand(rows, -1)
        words = explain(name, [hidden, head], torch.zeros(rows, dtype=torch.int64)).split()
        assert 1 << 29 < 4 * int(words[words.index("of") + 1]) * int(words[words.index("and") + 1]) <= 1 << 30


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"hidden": [[1.0]]}, TypeError, "hidden is of type list; it must be a PyTorch tensor"),
        ({"hidden": torch.zeros(())}, ValueError, "hidden has no axes"),
        ({"hidden": torch.zeros(3, 4, dtype=torch.int64)}, TypeError, "hidden has type torch.int64"),
        (
            {"head": torch.zeros(4, 5)},
            ValueError,
            r"head has shape \[4, 5\]; .* must have shape \[classes, 4\]",
        ),
        ({"head": torch.zeros(5, 4).half()}, TypeError, "head has type torch.float16; it must have hidden's"),
        ({"head": torch.zeros(5, 4, device="meta")}, ValueError, "head is on meta"),
        ({"head_bias": torch.zeros(1, 5)}, ValueError, r"head_bias has shape \[1, 5\]"),
        ({"target": torch.tensor([0, 1])}, ValueError, r"target has shape \[2\]"),
        ({"target": torch.zeros(3)}, TypeError, "target has dtype"),
        ({"target": [0, 1, 2]}, TypeError, "target is"),
        ({"target": torch.tensor([0, 5, 1])}, ValueError, "target holds 5"),
        ({"target": torch.tensor([0, -1, 1])}, ValueError, "target holds -1"),
        ({"weight": torch.ones(4)}, ValueError, r"weight has shape \[4\]"),
        ({"weight": torch.ones(5, requires_grad=True)}, ValueError, "weight requires grad"),
        ({"logits_dtype": torch.float16}, ValueError, "logits_dtype is torch.float16"),
        ({"memory": 1e9}, TypeError, "memory is 1000000000.0"),
        ({"memory": -1}, ValueError, "memory is -1; this call needs at least"),
        ({"reduction": "max"}, ValueError, "reduction is 'max'"),
        ({"reduction": "sum", "divisor": 2}, ValueError, "divisor is given"),
        ({"label_smoothing": 2}, ValueError, "label_smoothing is 2"),
        ({"backend": "vulkan"}, ValueError, "backend is 'vulkan'"),
    ],
)
def test_a_bad_argument_is_refused_by_name(change, error, message):
    call = {"hidden": torch.zeros(3, 4), "head": torch.zeros(5, 4), "target": torch.tensor([0, 1, 2])}
    with pytest.raises(error, match=message):
        softly.linear_cross_entropy(**call | change)


@pytest.mark.parametrize("name", ["cross_entropy", "token_stats"])
def test_an_id_that_is_no_class_is_refused_on_every_device(name, backend):
    arrays, ids = operands(9, 4, 5, device=backend)
    with pytest.raises(ValueError, match="holds 5; with 5 classes"):
        linear(name, arrays, ids.index_fill(0, torch.tensor(3, device=backend), 5))


def test_a_cold_row_does_not_cost_the_others_their_float16_digits(backend):
    (hidden, head, _), tokens = operands(16, 8, 4000, torch.float16, backend)
    tokens = (hidden.float() @ head.float().T).argmax(1)
    gradients = []
    for cold in (0, 1e-9):  # its token is the likeliest, so neither has a gradient
        temperature = torch.tensor([cold] + [1.0] * 15, device=backend)
        stats = softly.linear_token_stats(hidden, head, tokens, temperature=temperature)
        gradients.append(torch.autograd.grad(stats.logprob.sum(), hidden)[0].float())
    assert (gradients[0] - gradients[1]).norm() < 0.002 * gradients[0].norm()


def test_numpys_integers_serve_as_memory_and_ignore_index_does_not_wrap():
    (hidden, head, _), _ = operands(4, 8, 20, torch.float32, "cpu")
    target = torch.ones(4, dtype=torch.int32)
    loss = softly.linear_cross_entropy(hidden, head, target, ignore_index=2**32 + 1, memory=np.int64(10**6))
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(hidden @ head.T, target.long()))
