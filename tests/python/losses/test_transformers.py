"""softly.transformers.loss_function is the stock loss of a causal language model."""

import functools
import inspect

import pytest

import softly
from support import logits

torch = pytest.importorskip("torch")

LABELS = torch.tensor([[1, 4, 0, -100], [-100, 6, 6, 2]])


@pytest.mark.parametrize(
    "arguments",
    [
        {"labels": LABELS},
        {"labels": LABELS.clamp(0), "ignore_index": 6},
        {"labels": LABELS, "num_items_in_batch": 11},
        {"labels": LABELS, "num_items_in_batch": torch.tensor(11), "use_cache": False},
        {"labels": None, "shift_labels": LABELS.flatten()},
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_has_the_stock_value_and_gradient_and_leaves_the_logits(arguments, dtype):
    stock = pytest.importorskip("transformers.loss.loss_utils").ForCausalLMLoss
    x = torch.from_numpy(logits(2, 4, 7)).to(dtype).requires_grad_()
    before = x.detach().clone()
    losses = [
        function(x, vocab_size=7, **arguments) for function in (softly.transformers.loss_function, stock)
    ]
    torch.testing.assert_close(*[(loss, torch.autograd.grad(loss, x)) for loss in losses])
    assert torch.equal(x, before)


def test_labels_and_sizes_that_do_not_fit_are_refused():
    x = torch.zeros(2, 4, 7)
    with pytest.raises(ValueError, match="vocab_size is 14"):
        softly.transformers.loss_function(x, LABELS, 14)
    with pytest.raises(ValueError, match=r"labels has shape \[2, 3\]"):
        softly.transformers.loss_function(x, LABELS[:, 1:])
    with pytest.raises(TypeError, match="labels is None"):
        softly.transformers.loss_function(x, None)


OPTIONS = {
    "reduction": "none",
    "weight": torch.arange(1.0, 8.0),
    "ignore_index": 6,
    "label_smoothing": 0.1,
    "z_loss": 0.1,
    "scale": 0.5,
    "softcap": 2.0,
}
REFUSED = {
    "target": LABELS,
    "axis": 1,
    "divisor": 3,
    "inplace_gradient": True,
    "gradient_scale": 2.0,
    "backend": "cuda",
}


@pytest.mark.parametrize("name", list(inspect.signature(softly.cross_entropy).parameters)[1:])
def test_each_argument_of_cross_entropy_acts_or_is_refused(name):
    x, labels = torch.from_numpy(logits(2, 4, 7)), LABELS.clamp(0)
    loss = functools.partial(softly.transformers.loss_function, x, None, shift_labels=labels)
    if name in REFUSED:
        with pytest.raises(ValueError, match=f"^{name} is"):
            loss(**{name: REFUSED[name]})
    else:
        option = {name: OPTIONS[name]}
        assert torch.equal(loss(**option), softly.cross_entropy(x, labels, **option))
        assert not torch.equal(loss(**option), loss())


def test_num_items_in_batch_goes_only_with_a_mean():
    with pytest.raises(ValueError, match="reduction is 'sum'; with num_items_in_batch"):
        softly.transformers.loss_function(torch.zeros(2, 4, 7), LABELS, num_items_in_batch=5, reduction="sum")


def test_options_act_in_a_model_whose_own_cap_is_applied_once():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Gemma2Config(
        vocab_size=7, hidden_size=16, intermediate_size=16, num_hidden_layers=1, final_logit_softcapping=0.2
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    model.loss_function = functools.partial(
        softly.transformers.loss_function, z_loss=0.1, label_smoothing=0.1
    )
    output = model(LABELS.clamp(0), labels=LABELS, num_items_in_batch=11, output_hidden_states=True)
    counted = LABELS[:, 1:] != -100
    z, target = output.logits[:, :-1][counted], LABELS[:, 1:][counted]
    total = torch.nn.functional.cross_entropy(z, target, reduction="sum", label_smoothing=0.1)
    torch.testing.assert_close(output.loss, (total + 0.1 * z.logsumexp(-1).square().sum()) / 11)
