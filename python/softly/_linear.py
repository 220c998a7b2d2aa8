"""The losses and the divergences straight from hidden states and a head, for PyTorch."""

from typing import Any

from softly._backends import Backend
from softly._frameworks import TENSOR_ATTRIBUTE, Array
from softly._losses import Reduction, TokenStats
from softly._ops.op import Probe


def linear_cross_entropy(
    hidden: Array,
    head: Array,
    target: Array,
    head_bias: Array | None = None,
    logits_dtype: object = None,
    memory: int | None = None,
    *,
    reduction: Reduction = "mean",
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    divisor: float | Array | None = None,
    backend: Backend | None = None,
) -> Array:
    """`cross_entropy` of `hidden @ head.T + head_bias`, which is formed a tile at a time.

    Args:
        hidden: A PyTorch tensor of shape [rows..., width], on the CPU or a GPU.
        head: [classes, width], as in `nn.Linear`. It has the type of `hidden`, unless autocast is on.
        target: A class for each row. Outside of a graph's capture, the ignored rows cost nothing.
        head_bias: [classes].
        logits_dtype: `torch.float32` keeps the products of 16-bit operands unrounded.
        memory: The most bytes of temporaries in forward and backward, beyond the results and the gradients.
            By default the call holds at most 1 GiB of logits, and sums the size of `hidden` and `head`.
        backend: None, or the one where `hidden` is.

    The other arguments are those of `cross_entropy`.

    Returns:
        The loss in float32, or in float64 for float64 operands. It is differentiable to `hidden`, `head` and
        `head_bias`, once.
    """
    linear = _linear_for(hidden)
    arrays = (hidden, head, head_bias, logits_dtype, memory, backend)
    options = (target, reduction, weight, ignore_index, label_smoothing, z_loss, scale, softcap, divisor)
    return linear.run(linear.CROSS_ENTROPY, (*arrays, *options))[0]


def linear_token_stats(
    hidden: Array,
    head: Array,
    tokens: Array,
    head_bias: Array | None = None,
    logits_dtype: object = None,
    memory: int | None = None,
    *,
    temperature: float | Array = 1.0,
    softcap: float | None = None,
    ignore_index: int = -100,
    backend: Backend | None = None,
) -> TokenStats:
    """`token_stats` of `hidden @ head.T + head_bias`, which is formed a tile at a time.

    The arguments are those of `linear_cross_entropy` and `token_stats`.

    Returns:
        A named tuple, whose three tensors are differentiable to `hidden`, `head` and `head_bias`, once.
    """
    linear = _linear_for(hidden)
    arrays = (hidden, head, head_bias, logits_dtype, memory, backend)
    return TokenStats(
        *linear.run(linear.TOKEN_STATS, (*arrays, tokens, temperature, softcap, ignore_index))[:3]
    )


def linear_kl_divergence(
    p_hidden: Array,
    p_head: Array,
    q_hidden: Array,
    q_head: Array,
    *,
    temperature: float | Array = 1.0,
    counted: Array | None = None,
    reduction: Reduction = "mean",
    divisor: float | Array | None = None,
    p_head_bias: Array | None = None,
    q_head_bias: Array | None = None,
    p_scale: float = 1.0,
    q_scale: float = 1.0,
    p_softcap: float | None = None,
    q_softcap: float | None = None,
    logits_dtype: object = None,
    memory: int | None = None,
    backend: Backend | None = None,
) -> Array:
    """`kl_divergence` of two models' logits, which are formed a tile at a time.

    Each side has the arguments of `linear_cross_entropy`, and may have a width of its own. Its logits are
    `hidden @ head.T + head_bias`, times its scale, and then under its softcap. Outside of a graph's capture,
    the rows that are not `counted` cost nothing.

    Returns:
        The value in float32, or in float64 for float64 operands. It is differentiable to both sides' hidden
        states, heads and biases, once.
    """
    linear = _linear_for(p_hidden, "p_hidden")
    arrays = (p_hidden, p_head, p_head_bias, q_hidden, q_head, q_head_bias, logits_dtype, memory, backend)
    options = ("kl", 0.5, temperature, reduction, divisor, p_scale, p_softcap, q_scale, q_softcap)
    return linear.run(linear.DIVERGENCE, (*arrays, counted, *options))[0]


def linear_js_divergence(
    p_hidden: Array,
    p_head: Array,
    q_hidden: Array,
    q_head: Array,
    *,
    beta: float = 0.5,
    temperature: float | Array = 1.0,
    counted: Array | None = None,
    reduction: Reduction = "mean",
    divisor: float | Array | None = None,
    p_head_bias: Array | None = None,
    q_head_bias: Array | None = None,
    p_scale: float = 1.0,
    q_scale: float = 1.0,
    p_softcap: float | None = None,
    q_softcap: float | None = None,
    logits_dtype: object = None,
    memory: int | None = None,
    backend: Backend | None = None,
) -> Array:
    """`js_divergence` of two models' logits, which are formed a tile at a time.

    The arguments are those of `linear_kl_divergence` and `js_divergence`.
    """
    linear = _linear_for(p_hidden, "p_hidden")
    arrays = (p_hidden, p_head, p_head_bias, q_hidden, q_head, q_head_bias, logits_dtype, memory, backend)
    options = ("js", beta, temperature, reduction, divisor, p_scale, p_softcap, q_scale, q_softcap)
    return linear.run(linear.DIVERGENCE, (*arrays, counted, *options))[0]


def _linear_for(hidden: Any, name: str = "hidden") -> Any:
    if not hasattr(hidden, TENSOR_ATTRIBUTE) and not isinstance(hidden, Probe):
        raise TypeError(f"{name} is of type {type(hidden).__name__}; it must be a PyTorch tensor")
    from softly._torch import linear

    return linear
