"""The arguments of the two losses as the compiled module takes them, and the steps of a call."""

from collections.abc import Callable
from typing import Any, NamedTuple

from softly import _core


class Loss(NamedTuple):
    """Of cross_entropy. In both calls the arrays come first, and the last of them may be a number."""

    target: Any
    weight: Any
    divisor: Any
    axis: Any
    reduction: str
    label_smoothing: Any
    z_loss: Any
    scale: Any
    softcap: Any
    ignore_index: Any
    vocab_start: Any = 0
    vocab_size: Any = None


class Stats(NamedTuple):
    """Of token_stats."""

    tokens: Any
    temperature: Any
    softcap: Any
    ignore_index: Any
    vocab_start: Any = 0
    vocab_size: Any = None


class Step(NamedTuple):
    """What one call of the library does. With a `state`, it reads the logits only to write `gradient`."""

    wants_results: bool = False
    wants_state: bool = False
    state: Any = None
    gradient: Any = None
    upstreams: tuple[Any, ...] = ()  # the gradient of each result


Call = Loss | Stats
# From a shard's states to those of the whole vocabulary.
Exchange = Callable[[Any], Any] | None


def array_count(kind: type[Call]) -> int:
    return 3 if kind is Loss else 2


def run(logits: Any, call: Call, step: Step) -> tuple[Any, ...]:
    return (_core.cross_entropy if isinstance(call, Loss) else _core.token_stats)(logits, call, step)


def evaluate(logits: Any, call: Call, exchange: Exchange, step: Step) -> tuple[Any, ...]:
    """Takes `step`, for which a shard first needs the state of the whole vocabulary."""
    if exchange is None:
        return run(logits, call, step)
    state = exchange(*run(logits, call, Step(wants_state=True)))
    results = run(logits, call, step._replace(wants_state=False, state=state))
    return (*results, state) if step.wants_state else results


def results(logits: Any, call: Call, exchange: Exchange, gradient_scale: Any) -> tuple[Any, ...]:
    """With a `gradient_scale`, it writes their gradient over the logits too."""
    gradient = None if gradient_scale is None else logits
    return evaluate(logits, call, exchange, Step(True, False, None, gradient, (gradient_scale,)))
