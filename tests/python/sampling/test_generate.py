"""softly.transformers.generate decodes as the stock loop does, with softly's draws."""

import math

import pytest

import softly

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from softly.transformers import generate  # noqa: E402

PROMPTS = {
    "input_ids": torch.tensor([[0, 0, 5, 9], [3, 4, 5, 6], [0, 7, 7, 2]]),
    "attention_mask": torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1], [0, 1, 1, 1]]),
    "max_new_tokens": 8,
}
SCORED = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}


def built(kind, **sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=90, pad_token_id=0, eos_token_id=1, **sizes)
    auto = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    return auto.from_config(config).eval()


@pytest.fixture
def model():
    return built("gpt2", n_embd=16, n_layer=1, n_head=2, initializer_range=0.4, bos_token_id=1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "min_new_tokens": 3},
        {"eos_token_id": list(range(30)), "suppress_tokens": [40, 41]},
        {"renormalize_logits": True, "forced_eos_token_id": 1},
    ],
)
def test_greedy_output_is_the_stock_output(model, options):
    ours, stock = (
        generate(model, **PROMPTS, **SCORED, **options),
        model.generate(**PROMPTS, **SCORED, **options),
    )
    assert torch.equal(ours.sequences, stock.sequences)
    assert all(map(torch.equal, ours.logits, stock.logits))
    for own, theirs in zip(ours.scores, stock.scores, strict=True):
        assert own.isfinite().sum(1).tolist() == [1] * 3
        torch.testing.assert_close(own.amax(1), theirs.log_softmax(1).amax(1))


def test_an_encoder_and_decoder_is_served_too():
    model = built("t5", d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0)
    assert torch.equal(generate(model, **PROMPTS), model.generate(**PROMPTS))


@pytest.mark.parametrize("where", ["keywords", "the model's config", "a config", "nowhere"])
def test_sampling_follows_the_settings_and_scores_the_drawn_token(model, where):
    settings = {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "min_p": 0.02} if where != "nowhere" else {}
    options = {"do_sample": True, **settings}
    if where == "a config":
        options = {"generation_config": transformers.GenerationConfig(**options)}
    elif where == "the model's config":
        model.generation_config.update(**options)
        options = {}
    output = generate(model, seed=7, eos_token_id=None, **PROMPTS, **SCORED, **options)
    first = model.generate(**PROMPTS, **SCORED, **options).scores[0].log_softmax(1)
    tokens = output.sequences[:, 4:]
    torch.testing.assert_close(output.scores[0].amax(1), first.gather(1, tokens[:, :1])[:, 0])
    for step, (logits, scores) in enumerate(zip(output.logits, output.scores, strict=True)):
        drawn = softly.sample_details(
            logits, logprobs="filtered", seed=7, step=step, **settings or {"top_k": 50}
        )
        assert torch.equal(tokens[:, step], drawn.tokens)
        assert torch.equal(scores.amax(1), drawn.logprob)
        assert (scores == -math.inf).sum() == 3 * 89


def test_a_prompt_with_its_own_seed_has_the_same_candidates_in_any_batch(model):
    options = {"do_sample": True, "num_return_sequences": 2, "eos_token_id": None, "max_new_tokens": 8}
    together = generate(model, seed=torch.tensor([11, 12, 13]), **PROMPTS | options)
    alone = generate(model, PROMPTS["input_ids"][1:2], seed=12, **options)
    assert torch.equal(together[2:4], alone)
    assert not torch.equal(*alone)


def test_draws_without_a_seed_follow_manual_seed(model):
    def twice():
        torch.manual_seed(3)
        return [generate(model, do_sample=True, **PROMPTS).tolist() for _ in range(2)]

    first, second = twice()
    assert first != second
    assert twice() == [first, second]


def test_the_callers_processors_and_streamer_keep_working_and_are_left_alone(model):
    class Streamer(list):
        put = list.append

        def end(self):
            self.append(None)

    streamer = Streamer()
    processors = transformers.LogitsProcessorList([transformers.SuppressTokensLogitsProcessor(range(80))])
    options = {"do_sample": True, "max_new_tokens": 6, "logits_processor": processors, "streamer": streamer}
    new = generate(model, PROMPTS["input_ids"][1:2], seed=1, **options)[0, 4:]
    assert new.min() >= 80
    assert torch.equal(torch.cat(streamer[1:-1]), new)
    assert len(processors) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beams": 2}, "beam sample"),
        ({"prompt_lookup_num_tokens": 3}, "assisted generation"),
        ({"do_sample": False, "penalty_alpha": 0.5}, "contrastive search"),
        ({"typical_p": 0.9}, "typical_p is set"),
        ({"eta_cutoff": 0.01}, "eta_cutoff is set"),
        ({"watermarking_config": transformers.WatermarkingConfig()}, "watermarking_config is set"),
        ({"top_p": 1.5}, "top_p is 1.5"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        generate(model, **PROMPTS | {"do_sample": True} | options)


@pytest.mark.parametrize("do_sample", [False, True])
def test_a_nan_is_an_error(model, do_sample):
    model.lm_head.weight.data[20, 0] = math.nan
    with pytest.raises(RuntimeError, match="step 0 have a row with a NaN"):
        generate(model, do_sample=do_sample, **PROMPTS)
