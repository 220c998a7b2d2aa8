"""The attention function of examples/attention.py gives the stock eager attention's results in any model."""

import runpy

import pytest

from support import ROOT

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")

TOKENS = torch.randint(3, 50, (2, 9), generator=torch.Generator().manual_seed(0))
RIGHT_PADDED = (torch.arange(9) < torch.tensor([[9], [5]])).long()
LEFT_PADDED = RIGHT_PADDED.flip(1)
# Weights this large keep attention far from uniform, so that a wrong score shows.
SMALL = {
    "vocab_size": 50,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = {**SMALL, "intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8}
DECODERS = {
    "plain": ("gpt2", SMALL),
    "grouped queries": ("llama", GROUPED),
    "sliding window": ("mistral", {**GROUPED, "sliding_window": 4}),
    "softcap": ("gemma2", {**GROUPED, "sliding_window": 4, "attn_logit_softcapping": 0.1}),
    "sinks": ("gpt_oss", {**GROUPED, "sliding_window": 4, "num_local_experts": 2, "num_experts_per_tok": 2}),
}
SEQUENCE_TO_SEQUENCE = {
    "cross-attention": ("bart", {"decoder_layers": 1, "decoder_attention_heads": 4, "init_std": 0.2}),
    "position bias": ("t5", {"d_kv": 8, "d_ff": 32, "num_decoder_layers": 1, "decoder_start_token_id": 0}),
}


@pytest.fixture(scope="module", autouse=True)
def attention():
    return runpy.run_path(str(ROOT / "examples" / "attention.py"))["attention"]


def assert_as_eager(run, kind, name, settings, device):
    """Compares what `run` gives for two models that differ only in their attention."""
    results = []
    for implementation in ("softly", "eager"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(name, **settings)
        model = kind.from_config(config, attn_implementation=implementation).to(device).eval()
        assert model.config._attn_implementation == implementation
        with torch.device(device):
            results.append(run(model))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def training_step(**inputs):
    def run(model):
        tensors = {"input_ids": TOKENS, "labels": TOKENS, **inputs}
        output = model(**{name: each.to(model.device) for name, each in tensors.items()}, use_cache=False)
        return output.logits, torch.autograd.grad(output.loss, list(model.parameters()))

    return run


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize(
    "inputs",
    [
        pytest.param({}, id="whole"),
        pytest.param({"attention_mask": RIGHT_PADDED}, id="right padding"),
        pytest.param({"attention_mask": LEFT_PADDED}, id="left padding"),
        pytest.param({"position_ids": torch.arange(9).expand(2, 9) % 5}, id="packed"),
    ],
)
def test_a_decoder_has_the_stock_logits_and_gradients(decoder, inputs, backend):
    assert_as_eager(training_step(**inputs), transformers.AutoModelForCausalLM, *DECODERS[decoder], backend)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_decoder_generates_the_stock_text(decoder, cache, backend):
    def run(model):
        output = model.generate(
            TOKENS.to(backend),
            attention_mask=LEFT_PADDED.to(backend),
            max_new_tokens=5,
            cache_implementation=cache,
            disable_compile=True,
            return_dict_in_generate=True,
            output_logits=True,
        )
        return output.sequences, output.logits

    assert_as_eager(run, transformers.AutoModelForCausalLM, *DECODERS[decoder], backend)


@pytest.mark.parametrize("inputs", [{}, {"attention_mask": RIGHT_PADDED}], ids=["whole", "padded"])
def test_an_encoder_has_the_stock_logits_and_gradients(inputs, backend):
    assert_as_eager(training_step(**inputs), transformers.AutoModelForMaskedLM, "bert", SMALL, backend)


@pytest.mark.parametrize("model", SEQUENCE_TO_SEQUENCE)
def test_an_encoder_with_a_decoder_has_the_stock_logits_and_gradients(model, backend):
    name, settings = SEQUENCE_TO_SEQUENCE[model]
    run = training_step(attention_mask=RIGHT_PADDED, labels=TOKENS[:, :6].clone())
    assert_as_eager(run, transformers.AutoModelForSeq2SeqLM, name, {**SMALL, **settings}, backend)


def test_booleans_keep_what_is_true_and_each_row_may_have_a_sink(attention):
    query, key, value = torch.randn(3, 1, 2, 9, 4, generator=torch.Generator().manual_seed(0))
    keep, sinks = torch.ones(1, 1, 9, 9, dtype=torch.bool).tril(), query[..., :1]
    _, weights = attention(torch.nn.Identity(), query, key, value, keep, sinks=sinks)
    scores = (query @ key.mT / 2).masked_fill(~keep, -torch.inf)
    torch.testing.assert_close(weights, torch.cat([scores, sinks], -1).softmax(-1)[..., :-1])


def test_sparse_blocks_are_refused(attention):
    with pytest.raises(ValueError, match="block_indices is given"):
        attention(torch.nn.Identity(), *torch.zeros(3, 1, 2, 9, 4), None, block_indices=torch.tensor([0]))
