"""Puts softly's sampler into transformers' own loop, as the last of its logits processors."""

import copy
from typing import Any

import torch
from transformers import LogitsProcessor, LogitsProcessorList

import softly

# With the values that transformers takes where no config has one.
_FILTERS = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": None}
# What transformers would apply after the draw. Each has the values at which it does nothing.
_UNSERVED_FILTERS = {
    "typical_p": (None, 1),
    "epsilon_cutoff": (None, 0),
    "eta_cutoff": (None, 0),
    "top_h": (None,),
}


class _Draw(LogitsProcessor):  # type: ignore[misc]
    """Leaves each row one token, with its log-probability, which the loop then has to pick."""

    def __init__(self, filters: dict[str, Any] | None, seed: Any, candidates: int) -> None:
        self._filters, self._seed, self._candidates = filters, seed, candidates
        self.steps = 0

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        rows = scores.unflatten(0, (-1, self._candidates))
        if self._filters is None:
            drawn = softly.sample_details(rows, temperature=0)
        else:
            drawn = softly.sample_details(rows, logprobs="filtered", **self._filters, **self._chance(rows))
        tokens = drawn.tokens.view(-1, 1)
        # Greedy search goes on from a row with nothing allowed, as constraints leave one that has finished.
        if (tokens < 0).any() and (self._filters is not None or scores.isnan().any()):
            raise RuntimeError(
                f"the scores of step {self.steps} have a row with a NaN or with no token allowed"
            )
        self.steps += 1
        return torch.full_like(scores, -torch.inf).scatter_(1, tokens.clamp(0), drawn.logprob.view(-1, 1))

    def _chance(self, rows: Any) -> dict[str, Any]:
        seed = self._seed
        if torch.is_tensor(seed):
            seed = seed.to(rows.device).reshape(-1, 1)
        return {} if seed is None else {"seed": seed, "step": self.steps}


def generate(model: Any, inputs: Any, seed: Any, options: dict[str, Any]) -> Any:
    options = _with_config(model, options)
    config = copy.deepcopy(model.generation_config)
    for name, default in _FILTERS.items():
        if getattr(config, name) is None:
            setattr(config, name, default)
    vars(config).update({name: value for name, value in options.items() if hasattr(config, name)})
    _refuse_unserved(config, options)

    candidates = config.num_return_sequences or 1
    filters = {name: getattr(config, name) for name in _FILTERS} if config.do_sample else None
    if filters is not None:
        # The loop's own draw from one token is needless, but only sampling may return several sequences.
        options |= dict.fromkeys(_FILTERS) | {"do_sample": candidates > 1}
    draw = _Draw(filters, seed, candidates)
    options["logits_processor"] = LogitsProcessorList([*(options.get("logits_processor") or ()), draw])
    options["renormalize_logits"] = False  # the scores are log-probabilities already
    output = model.generate(*(() if inputs is None else (inputs,)), **options)
    if draw.steps == 0:
        raise ValueError(f"{type(model).__name__}.generate runs no logits processor, so softly drew nothing")
    return output


def _with_config(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Turns a `generation_config` into keywords, since transformers wants one or the other."""
    config = options.pop("generation_config", None)
    given = {
        name: value
        for name, value in ({} if config is None else vars(config)).items()
        if value is not None and hasattr(model.generation_config, name)
        if not name.startswith("_") and name != "transformers_version"
    }
    return given | options


def _refuse_unserved(config: Any, options: dict[str, Any]) -> None:
    mode = config.get_generation_mode(options.get("assistant_model"))
    if mode not in ("greedy_search", "sample"):
        raise ValueError(
            f"the settings ask for {mode.value.replace('_', ' ')}; softly only decodes greedily or samples"
        )
    settings = vars(config) | options
    unserved = {"watermarking_config": (None,), "custom_generate": (None,), "assistant_model": (None,)}
    for name, idle in (unserved | (_UNSERVED_FILTERS if config.do_sample else {})).items():
        if settings.get(name) not in idle:
            raise ValueError(f"{name} is set, and softly cannot honour it; pass {name}={idle[-1]}")
