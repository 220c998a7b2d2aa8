"""On every architecture that builds small, `patch` gives the stock loss and gradients, or raises.

Run as a script, it prints how many it serves.
"""

import collections
import warnings

import pytest

import softly

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from small_models import architectures, assert_same_step, build, step  # noqa: E402

SERVED, WITH_LOGITS, REFUSED, UNBUILT = "served", "served with keep_logits", "refused", "not built small"
FAMILIAR = [
    "Llama",
    "Qwen2",
    "Qwen3",
    "Qwen3Moe",
    "Gemma",
    "Gemma2",
    "Gemma3",
    "Mistral",
    "Mixtral",
    "Phi",
    "Phi3",
]
NEEDED = [
    *(f"{name}ForCausalLM" for name in (*FAMILIAR, "Cohere", "Granite")),
    *(f"{name}ForConditionalGeneration" for name in ("Bart", "T5", "Whisper")),
    "GPT2LMHeadModel",
    "BertForMaskedLM",
]


def outcome_of(name):
    """It comes with the reason. A wrong result, or an error that is not softly's refusal, is raised."""
    try:
        model = build(name)
        stock, wanted = step(model)
        assert_same_step(step(model)[1], wanted)  # which fails for a NaN too
    except Exception as problem:
        return UNBUILT, repr(problem)
    reason = ""
    for outcome in (SERVED, WITH_LOGITS):
        try:
            output, got = step(softly.transformers.patch(model, keep_logits=outcome == WITH_LOGITS))
        except ValueError as refusal:
            reason = str(refusal)
            assert reason.startswith(name)
            continue
        assert_same_step(got, wanted)
        assert all(type(each) is torch.Tensor for each in output.values() if torch.is_tensor(each))
        if outcome == SERVED:
            assert output.get("logits") is None
        else:
            torch.testing.assert_close(output.get("logits"), stock.get("logits"))
        return outcome, reason
    return REFUSED, reason


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", architectures())
def test_a_patched_model_gives_the_stock_step_or_refuses(name):
    outcome, reason = outcome_of(name)
    assert outcome == SERVED or name not in NEEDED, reason
    if outcome == UNBUILT:
        pytest.skip("the stock model does not run at a small size, on text alone")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    outcomes = {name: outcome_of(name) for name in architectures()}
    for name, (outcome, reason) in outcomes.items():
        if outcome != SERVED:
            print(f"{name}: {outcome}: {reason[:150]}")
    print(dict(collections.Counter(outcome for outcome, _ in outcomes.values())))
