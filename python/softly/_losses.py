"""cross_entropy and token_stats."""

from typing import Any, Literal, NamedTuple

from softly._backends import Backend
from softly._frameworks import TENSOR_ATTRIBUTE, Array, scaled
from softly._ops.losses import CROSS_ENTROPY, TOKEN_STATS
from softly._ops.op import run

Reduction = Literal["mean", "sum", "none"]


class TokenStats(NamedTuple):
    """What `token_stats` gives, in float32, or in float64 for float64 logits.

    Attributes:
        logprob: Each token's log-probability, in the shape of the tokens.
        entropy: Each row's entropy, in nats.
        logsumexp: Each row's logsumexp, after the cap and the temperature.
    """

    logprob: Array
    entropy: Array
    logsumexp: Array


def cross_entropy(
    logits: Array,
    target: Array,
    axis: int = -1,
    *,
    reduction: Reduction = "mean",
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float | Array = 1.0,
    softcap: float | None = None,
    divisor: float | Array | None = None,
    inplace_gradient: bool = False,
    gradient_scale: float | Array | None = None,
    backend: Backend | None = None,
) -> Array:
    """-log_softmax(z)[target] of each row, reduced, where z is `logits` after the options.

    Args:
        logits: An array of float16, bfloat16, float32 or float64, with any strides, on the CPU or a GPU.
        target: A class for each row, in int32 or int64, with the class axis dropped or of extent 1.
        axis: The axis of the classes.
        reduction: "mean" divides the sum by the number of counted rows, or by their total weight, and is NaN
            for none. "none" gives each row's loss, in the shape of `target`.
        weight: One for each class. It multiplies that class's term.
        ignore_index: A row with this target is not read. Its loss and its gradient are 0.
        label_smoothing: The share of the target that is spread evenly over all classes.
        z_loss: Adds this times logsumexp(z) ** 2 to each counted row.
        scale: Multiplies the finite logits. An array of one element may be learned, and costs a copy.
        softcap: A positive c, which then gives c * tanh(z / c).
        divisor: Replaces the mean's own, as when gradients accumulate. A number, or an array of one element.
        inplace_gradient: Overwrites `logits` with their gradient, in the same read. Where autograd records
            the call, this is a permission, which is used when it is safe, and `backward` hands that memory
            on. Under `no_grad` a tensor is left alone.
        gradient_scale: The gradient that the loss is expected to get, such as a loss scale: a number other
            than 0, or an array. It multiplies the gradient in place before that is rounded. If `backward`
            brings another, it takes one more pass. Default 1, but float16 tensors wait for `backward`.
        backend: As for `softmax`.

    Returns:
        The loss in float32, or in float64 for float64 logits. In PyTorch and JAX it is differentiable to
        `logits` and `scale`.
    """
    if type(scale) is not float and hasattr(scale, "__len__") and hasattr(scale, "shape"):
        if inplace_gradient:
            raise ValueError("scale is an array; with inplace_gradient=True it must be a number")
        logits, scale = scaled(logits, scale), 1.0
    options = (weight, ignore_index, label_smoothing, z_loss, scale, softcap, divisor)
    values = (logits, target, axis, reduction, backend, *options)
    if not is_in_place(inplace_gradient, gradient_scale):
        return run(CROSS_ENTROPY, values)[0]
    if not hasattr(logits, TENSOR_ATTRIBUTE):
        return run(
            CROSS_ENTROPY, values, {"gradient_scale": 1 if gradient_scale is None else gradient_scale}
        )[0]
    from softly._torch import in_place, route

    return route.uncompiled(in_place.cross_entropy)(CROSS_ENTROPY.call_of(values), gradient_scale)[0]


def token_stats(
    logits: Array,
    tokens: Array,
    *,
    temperature: float | Array = 1.0,
    softcap: float | None = None,
    ignore_index: int = -100,
    backend: Backend | None = None,
) -> TokenStats:
    """The log-probabilities of tokens, with each row's entropy and logsumexp, in one read.

    Args:
        logits: As for `cross_entropy`, with the vocabulary along the last axis.
        tokens: Ids in int32 or int64: [rows...] for one in each row, or [rows..., k] for k.
        temperature: Divides the logits, after the cap. One number from 0 to 1e30, or an array that
            broadcasts against the rows. At 0 a row is greedy, as in `sample`.
        softcap: A positive c, which gives c * tanh(logits / c).
        ignore_index: This token has log-probability 0, and adds nothing to the gradient.
        backend: As for `softmax`.

    Returns:
        A named tuple. In PyTorch and JAX, each of its three arrays is differentiable to `logits`.
    """
    return TokenStats(*run(TOKEN_STATS, (logits, tokens, backend, temperature, softcap, ignore_index))[:3])


def is_in_place(inplace_gradient: bool, gradient_scale: Any) -> bool:
    if not isinstance(inplace_gradient, bool):
        raise TypeError(f"inplace_gradient is {inplace_gradient!r}; it must be True or False")
    if gradient_scale is not None and not inplace_gradient:
        raise ValueError("gradient_scale is given without inplace_gradient=True; give both or neither")
    return inplace_gradient
