"""A patched model trains as the stock one does, however it is wrapped and run, or says why it cannot."""

import copy
import io
from unittest import mock

import pytest

import softly

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from small_models import VOCABULARY, assert_same_step, batch_for, build, step  # noqa: E402

pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")
either_way = pytest.mark.parametrize("keep_logits", [False, True])


def llama(**settings):
    return build("LlamaForCausalLM", num_hidden_layers=1, **settings)


def check_patch(model, keep_logits=False, tolerance=2e-5, batch=None, **more):
    """softly's loss runs, and the step is the one that the model took before."""
    stock, wanted = step(model, batch, **more)
    assert softly.transformers.patch(model, keep_logits=keep_logits) is model
    name = "cross_entropy" if keep_logits else "linear_cross_entropy"
    with mock.patch.object(softly, name, wraps=getattr(softly, name)) as loss:
        output, got = step(model, batch, **more)
    loss.assert_called_once()
    assert_same_step(got, wanted, tolerance)
    assert type(output) is type(stock)
    logits = [each.logits if isinstance(each, dict) else each[1] for each in (output, stock)]
    assert torch.equal(*logits) if keep_logits else logits[0] is None


@either_way
@pytest.mark.parametrize(
    "more", [{}, {"num_items_in_batch": 50}, {"num_items_in_batch": torch.tensor(50)}, {"return_dict": False}]
)
@pytest.mark.parametrize("name", ["Gemma2ForCausalLM", "CohereForCausalLM", "PhiForCausalLM"])
def test_the_step_keeps_the_models_cap_scale_bias_and_divisor(name, more, keep_logits, backend):
    check_patch(build(name, num_hidden_layers=1).to(backend), keep_logits, **more)


@either_way
@pytest.mark.parametrize("kind", ["bfloat16", "autocast"])
def test_16_bit_steps_agree_to_their_roundings(kind, keep_logits, backend):
    model = llama().to(backend, torch.bfloat16 if kind == "bfloat16" else torch.float32)
    with torch.autocast(backend, torch.bfloat16, enabled=kind == "autocast", cache_enabled=False):
        check_patch(model, keep_logits, 2**-6)


def test_a_training_step_never_holds_the_logits():
    model, ids = llama(vocab_size=50_000, max_position_embeddings=512), torch.arange(512).view(2, -1)
    softly.transformers.patch(model)
    with (
        mock.patch("softly._heads.schedule.DEFAULT_LOGITS_BYTES", 1 << 24),
        torch.profiler.profile(profile_memory=True) as profile,
    ):
        model(ids, labels=ids).loss.backward()
    assert max(event.self_cpu_memory_usage for event in profile.events()) <= 1 << 24


def test_any_other_call_still_gives_the_logits():
    model = llama()
    batch = batch_for(model)
    stock = model(**batch)
    softly.transformers.patch(model)
    assert torch.equal(model(batch["input_ids"]).logits, stock.logits)
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            output = model.eval()(**batch)
            torch.testing.assert_close((output.loss, output.logits), (stock.loss, stock.logits))
            assert type(output.logits) is torch.Tensor
            torch.testing.assert_close(model.train()(**batch).loss, stock.loss)
    assert model.generate(batch["input_ids"], min_new_tokens=2, max_new_tokens=2).shape == (2, 14)


@either_way
def test_smoothing_and_z_loss_act_and_a_second_patch_replaces_the_first(keep_logits):
    model = build("Gemma2ForCausalLM", num_hidden_layers=1, final_logit_softcapping=2.0)
    batch = batch_for(model)
    stock = model(**batch)
    options = {"label_smoothing": 0.1, "z_loss": 0.01}
    wanted = softly.cross_entropy(stock.logits[:, :-1], batch["labels"][:, 1:], **options)
    softly.transformers.patch(model, **options, keep_logits=keep_logits)
    for is_training in (True, False):
        torch.testing.assert_close(model.train(is_training)(**batch).loss, wanted)
    torch.testing.assert_close(softly.transformers.patch(model).train()(**batch).loss, stock.loss)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_changes_nothing(is_reentrant):
    model = llama()
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    check_patch(model)


def test_a_head_that_is_replaced_later_is_followed():
    model = softly.transformers.patch(llama(tie_word_embeddings=False))
    stock = llama(tie_word_embeddings=False)
    stock.lm_head = torch.nn.Linear(64, VOCABULARY)
    model.lm_head = copy.deepcopy(stock.lm_head)
    output, got = step(model)
    assert output.logits is None
    assert_same_step(got, step(stock)[1])


def test_it_saves_loads_pickles_and_copies(tmp_path):
    model = llama()
    wanted = step(model)[1]
    softly.transformers.patch(model).save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).train()
    assert loaded.config.architectures == ["LlamaForCausalLM"]
    assert_same_step(step(loaded)[1], wanted)
    torch.save(model, file := io.BytesIO())
    twins = copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    model.lm_head.weight.detach().zero_()  # which neither may share
    for twin in twins:
        output, got = step(twin)
        assert output.logits is None
        assert_same_step(got, wanted)


def lora(model, **settings):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    settings = {"target_modules": ["q_proj"], "init_lora_weights": False} | settings
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **settings))


@either_way
@pytest.mark.parametrize("settings", [{}, {"modules_to_save": ["lm_head"]}])
def test_it_sees_through_peft(settings, keep_logits):
    check_patch(lora(llama(), **settings), keep_logits)


def test_it_may_come_before_peft():
    output, got = step(lora(softly.transformers.patch(llama())))
    assert output.logits is None
    assert_same_step(got, step(lora(llama()))[1])


def test_it_sees_through_prompt_tuning():
    peft = pytest.importorskip("peft")
    model = llama()
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    check_patch(peft.get_peft_model(model, config), batch=batch_for(model))


@pytest.mark.parametrize("is_patched_first", [False, True])
def test_it_works_inside_accelerates_autocast(is_patched_first):
    accelerate = pytest.importorskip("accelerate")
    accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=True)
    try:
        wanted, model = step(accelerator.prepare(llama()))[1], llama()
        steps = [softly.transformers.patch, accelerator.prepare]
        for change in steps if is_patched_first else steps[::-1]:
            model = change(model)
        output, got = step(model)
        assert output.logits is None
        assert_same_step(got, wanted, 2**-6)
        assert step(accelerator.unwrap_model(model, keep_fp32_wrapper=False))[0].logits is None
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("is_patched_first", [False, True])
def test_it_works_under_torch_compile(is_patched_first, backend):
    torch.compiler.reset()
    model = llama().to(backend)
    batch = batch_for(model)
    wanted = step(model)[1]
    compiled = torch.compile(model, backend="inductor" if backend == "cuda" else "aot_eager")
    if not is_patched_first:
        step(compiled, batch)
    softly.transformers.patch(compiled)
    for _ in range(2):
        output, got = step(compiled, batch)
        assert output.logits is None
        assert_same_step(got, wanted)


class Rounded(torch.nn.Linear):
    """A quantised layer whose own autograd function makes the product, as bitsandbytes' does."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.weight = weight.round(decimals=1)
            return torch.nn.functional.linear(x, ctx.weight)

        @staticmethod
        def backward(ctx, upstream):
            return 0.5 * upstream @ ctx.weight, None

    def forward(self, x):
        return self.Function.apply(x, self.weight)


def with_head(change):
    model = llama(tie_word_embeddings=False)
    change(model.lm_head)
    return model


def doubled(_head, *gradients):
    return (2 * gradients[0][0],)


class Halving(torch.nn.Linear):
    def forward(self, hidden):
        hidden.mul_(0.5)
        return super().forward(hidden)


HEADS = {
    "adapted": lambda: lora(llama(), target_modules=["lm_head"]),
    "quantised": lambda: with_head(lambda head: setattr(head, "__class__", Rounded)),
    "with its output clipped": lambda: with_head(
        lambda h: h.register_forward_hook(lambda *a: a[2].clamp(-1, 1))
    ),
    "with its output scaled": lambda: with_head(lambda h: h.register_forward_hook(lambda *a: a[2] * 3)),
    "with its output scaled in place": lambda: with_head(
        lambda h: h.register_forward_hook(lambda *a: a[2].mul_(3) is None or None)
    ),
    "with its input changed": lambda: with_head(
        lambda h: h.register_forward_pre_hook(lambda *a: a[1][0].sin())
    ),
    "with its input changed in place": lambda: with_head(
        lambda h: h.register_forward_pre_hook(lambda *a: a[1][0].mul_(2))
    ),
    "that changes its input in place": lambda: with_head(lambda head: setattr(head, "__class__", Halving)),
    "with a hook on its input's gradient": lambda: with_head(
        lambda h: h.register_forward_hook(lambda *a: a[1][0].register_hook(lambda g: 2 * g) is None or None)
    ),
    "with a hook on its gradient": lambda: with_head(
        lambda h: h.register_forward_hook(lambda *a: a[2].register_hook(lambda g: 2 * g) is None or None)
    ),
    "with a backward hook": lambda: with_head(lambda head: head.register_full_backward_hook(doubled)),
    "with a backward pre-hook": lambda: with_head(lambda head: head.register_full_backward_pre_hook(doubled)),
    "parametrised": lambda: with_head(torch.nn.utils.parametrizations.weight_norm),
}
# softly can follow these without the logits.
FOLLOWED = ["with its output scaled", "parametrised", *(kind for kind in HEADS if "its input" in kind)]


@pytest.mark.parametrize("kind", HEADS)
def test_an_unusual_head_gives_the_stock_step_or_is_sent_to_keep_logits(kind):
    check_patch(HEADS[kind](), keep_logits=True)
    if kind in FOLLOWED:
        check_patch(HEADS[kind]())
    else:
        with pytest.raises(ValueError, match="patch it with keep_logits=True"):
            step(softly.transformers.patch(HEADS[kind]()))


def flat_loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def with_loss(function):
    """`function` takes the head's input, the logits and the labels. The head is frozen."""
    model = llama()
    model.lm_head.requires_grad_(False)
    inputs = []
    model.model.norm.register_forward_hook(lambda *a: inputs.append(a[2]))
    model.loss_function = lambda logits, labels, **_: function(inputs[-1], logits, labels)
    return model


@pytest.mark.parametrize(
    "loss",
    [
        lambda hidden, z, labels: (hidden.mul_(2), flat_loss(z, labels))[1],
        lambda _hidden, z, labels: torch.nn.functional.cross_entropy(z.transpose(1, 2), labels),
    ],
    ids=["changes the hidden states in place", "has its classes on axis 1"],
)
def test_an_unusual_loss_is_sent_to_keep_logits_which_serves_it(loss):
    check_patch(with_loss(loss), keep_logits=True)
    with pytest.raises(ValueError, match="patch it with keep_logits=True"):
        step(softly.transformers.patch(with_loss(loss)))


@either_way
def test_labels_may_be_bytes(keep_logits):
    check_patch(with_loss(lambda _hidden, z, labels: flat_loss(z, labels.clamp(0, 9).byte())), keep_logits)


@either_way
def test_a_deprecated_backward_hook_on_the_head_is_refused(keep_logits):
    model = with_head(lambda head: head.register_backward_hook(doubled))
    with pytest.raises(ValueError, match="use register_full_backward_hook"):
        step(softly.transformers.patch(model, keep_logits=keep_logits))


def test_torch_func_is_sent_to_keep_logits():
    model = softly.transformers.patch(llama())
    with pytest.raises(ValueError, match=r"torch\.func; patch it with keep_logits=True"):
        torch.func.grad(
            lambda weights: torch.func.functional_call(model, weights, (), batch_for(model)).loss
        )(dict(model.named_parameters()))


@either_way
def test_a_loss_that_is_not_cross_entropy_is_refused(keep_logits):
    model = softly.transformers.patch(llama(), keep_logits=keep_logits)
    model.loss_function = lambda logits, **_: logits.square().mean()
    with pytest.raises(ValueError, match=r"^LlamaForCausalLM (applies square|takes no cross_entropy)"):
        step(model)


@either_way
def test_an_assignment_of_softlys_loss_function_must_go(keep_logits):
    model = softly.transformers.patch(llama(), keep_logits=keep_logits)
    model.loss_function = softly.transformers.loss_function
    with pytest.raises(ValueError, match="remove that assignment"):
        step(model)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_later_hooks_on_kept_logits_meet_their_gradient(dtype):
    steps = []
    for model in (softly.transformers.patch(llama(), keep_logits=True).to(dtype), llama().to(dtype)):
        model.lm_head.register_forward_hook(lambda *a: a[2].register_hook(lambda g: 2 * g) is None or None)
        output = model(**batch_for(model))
        output.logits.retain_grad()
        output.loss.backward()
        steps.append([output.loss, output.logits.grad, model.lm_head.weight.grad])
    assert_same_step(*steps, 2**-6)


@pytest.mark.parametrize(
    ("make", "options", "error", "message"),
    [
        (lambda: torch.nn.Linear(2, 2), {}, TypeError, "model is of type Linear"),
        (lambda: build("LlamaModel"), {}, ValueError, "LlamaModel takes no labels"),
        (lambda: build("BertForSequenceClassification"), {}, ValueError, "has no output embeddings"),
        (llama, {"label_smoothing": 2}, ValueError, "label_smoothing is 2"),
        (llama, {"keep_logits": "no"}, TypeError, "keep_logits is 'no'"),
    ],
)
def test_a_bad_argument_is_refused_and_nothing_changes(make, options, error, message):
    model = make()
    kind = type(model)
    with pytest.raises(error, match=message):
        softly.transformers.patch(model, **options)
    assert type(model) is kind
