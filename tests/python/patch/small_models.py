"""Builds transformers' architectures small, and compares a step of a patched model with the stock one."""

import copy
import inspect
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

VOCABULARY = 131
KINDS = ["CAUSAL_LM", "MASKED_LM", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "IMAGE_TEXT_TO_TEXT"]
_MOST_PARAMETERS = 20_000_000
# A setting whose whole name matches takes the first such value, unless it is smaller already.
_SMALL = {
    r"(.*_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r".*(_token_id|_token_index|pad_index)": 1,
    r"num_kv_shared_layers|num_nextn_predict_layers|num_mtp_layers": 0,
    r"first_k_dense_replace|num_dense_layers|n_group|topk_group|.*n_?groups": 1,
    r".*(_layers|n_layer|num_blocks)|depth": 4,
    r"num_experts_per_tok(en)?|(moe_)?top_?k(_experts)?|moe_k": 2,
    r".*(experts|expert_num)": 4,
    r"mamba_n_heads|mamba_num_heads|n_mamba_heads": 8,
    r".*(heads|n_head)": 4,
    r"qk_(no|ro)pe_head_dim|rotary_dim": 8,
    r".*head_?dim|d_kv|d_head|mamba_d_head|kv_channels|head_size|.*_rank|.*d_state|(ssm_)?state_size": 16,
    r"mamba_d_ssm": 128,
    r".*(hidden_size|hidden_dim|embed_dim|emb_dim|embedding_size|_width)(_.*)?|d_model|n_embd|dim": 64,
    r".*(intermediate_size|ffn_dim|inner_dim)(_.*)?|d_ff|dff|d_inner|n_inner": 64,
    r"max_.*positions|max_position_embeddings|n_positions|max_seq_len|.*chunk_size": 64,
}
# Some defaults leave these open, though the model needs them.
_NEEDED = r"vocab_size|head_dim|num_key_value_heads|num_experts_per_tok|n_(routed|shared)_experts"
_FULL = {"attention_type": "original_full"}
_OWN_SETTINGS = {
    "big_bird": _FULL,
    "bigbird_pegasus": _FULL,
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "mobilebert": {"intra_bottleneck_size": 64},
    "xmod": {"default_language": "en_XX"},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"] * 2, "mamba_headdim": 16},
}


def architectures():
    """The name of each class that has a language head."""
    tables = [getattr(modeling_auto, f"MODEL_FOR_{kind}_MAPPING_NAMES") for kind in KINDS]
    return sorted({name for table in tables for name in table.values()})


def _shrunk(config):
    settings = {}
    for name, value in vars(config).items():
        small = next((small for pattern, small in _SMALL.items() if re.fullmatch(pattern, name)), None)
        if isinstance(value, transformers.PretrainedConfig):
            settings[name] = type(value)(**_shrunk(value))
        elif (value is None and re.fullmatch(_NEEDED, name)) or (type(value) is int and small is not None):
            settings |= {name: small} if value is None or small < value else {}
        elif name == "rope_parameters" and re.search("vl|4v|ocr|omni", config.model_type) and value:
            settings[name] = value | {"mrope_section": [2, 3, 3], "partial_rotary_factor": 1}
    if "qk_rope_head_dim" in settings:  # the others follow from it
        settings = {
            name: value for name, value in settings.items() if name not in ("head_dim", "qk_head_dim")
        }
    return settings | _OWN_SETTINGS.get(config.model_type, {})


def build(name, **settings):
    """Its logits are large enough for a cap to show, and none of its biases is 0."""
    kind = getattr(transformers, name)
    config = kind.config_class(**_shrunk(kind.config_class()) | settings)
    for token in ("pad_token_id", "decoder_start_token_id"):
        if config.is_encoder_decoder and getattr(config, token, None) is None:
            setattr(config, token, 1)
    config.get_text_config().use_cache = False
    with torch.device("meta"):
        if sum(each.numel() for each in kind(copy.deepcopy(config)).parameters()) > _MOST_PARAMETERS:
            raise ValueError("it does not shrink")
    torch.manual_seed(0)
    model = kind(config).train()
    with torch.no_grad():
        for key, tensor in model.state_dict().items():
            if tensor.is_floating_point() and (key.endswith("bias") or VOCABULARY in tensor.shape):
                tensor.normal_(0, 0.3)
    return model


def batch_for(model):
    ids = torch.randint(3, VOCABULARY - 1, (2, 12), generator=torch.Generator().manual_seed(0)).to(
        model.device
    )
    batch = {"input_ids": ids, "labels": ids.masked_fill(ids % 4 == 0, -100)}
    if model.main_input_name == "input_values":
        return {"input_values": torch.ones(2, 4000).cumsum(1).sin(), "labels": batch["labels"]}
    if model.main_input_name == "input_features" and hasattr(model.config, "num_mel_bins"):
        shape = 2, model.config.num_mel_bins, 2 * model.config.max_source_positions
        return {"input_features": torch.ones(shape).cumsum(2).sin(), "labels": batch["labels"]}
    has_losses = "output_router_logits" in inspect.signature(model.forward).parameters
    return batch | ({"output_router_logits": True} if has_losses else {})


def step(model, batch=None, **more):
    """The output, and the loss with all its gradients. Dropout is the same each time."""
    torch.manual_seed(1)
    model.zero_grad()
    output = model(**(batch or batch_for(model)), **more)
    loss = output["loss"] if isinstance(output, dict) else output[0]
    loss.sum().backward()
    return output, [loss.detach(), *(each.grad for each in model.parameters())]


def assert_same_step(got, wanted, tolerance=2e-5):
    """An array may err by `tolerance` of its norm. A gradient near 0 may err by a little of the largest."""
    assert [each is None for each in got] == [each is None for each in wanted]
    pairs = [(a.double(), b.double()) for a, b in zip(got, wanted, strict=True) if b is not None]
    largest = max(b.norm() for _, b in pairs[1:])
    for place, (a, b) in enumerate(pairs):
        assert a.shape == b.shape
        assert (a - b).norm() <= tolerance * (b.norm() + (place > 0) * largest / 20)
