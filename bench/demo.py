"""A first look: one softmax, its error, and its speed beside a copy and beside NumPy. It needs only NumPy."""

import timeit
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import softly
from bench.families.softmax.reference import sampled_error

SHAPE = (1024, 50257)  # a language model's logits for 1,024 tokens


def numpy_softmax(x: NDArray[Any], out: NDArray[Any]) -> None:
    np.subtract(x, x.max(-1, keepdims=True), out=out)
    np.exp(out, out=out)
    out /= out.sum(-1, keepdims=True)


def seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=5))


def main() -> None:
    backend: Literal["cpu", "cuda"] = "cuda" if "cuda" in softly.backends() else "cpu"
    print(f"softly {softly.__version__} on {backend}: {softly._backends.describe(backend)[1].strip()}")
    if backend == "cpu":
        print(f"({softly._backends.describe('cuda')[1]})")
    print(f"\nsoftmax([1, 2, 3]) = {softly.softmax([1, 2, 3], backend=backend)}")

    x = 3 * np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    out = softly.softmax(x, backend=backend)
    sample = x[:64].astype(np.float64)
    exact = np.empty_like(sample)
    numpy_softmax(sample, exact)
    of_bound = sampled_error(np, "softmax", x[:64], out[:64], -1, "f32")
    print(f"\nsoftmax of float32 {list(SHAPE)}, {x.nbytes / 1e6:.0f} MB")
    print(f"  plan:  {softly.explain(x, backend=backend)}")
    print(f"  row 0: sums to {out[0].sum(dtype=np.float64):.7f}; its largest is {out[0].max():.7f}")
    print(
        f"  error: at most {np.abs(out[:64] / exact - 1).max():.1e} relative to float64 over 64 rows",
        end=", ",
    )
    print(f"{of_bound:.0%} of the promised bound\n")

    if backend == "cuda":
        ours, copy = softly._core.time_on_device(x, 100)
        places = "in GPU memory", "in GPU memory"
    else:
        ours, copy = seconds(lambda: softly.softmax(x, out=out)), seconds(lambda: np.copyto(out, x))
        places = f"up to {softly.get_num_threads()} threads", "1 thread"
    numpy = seconds(lambda: numpy_softmax(x, out))
    for name, time in [
        (f"softly ({places[0]})", ours),
        (f"a copy ({places[1]})", copy),
        ("NumPy (1 CPU thread)", numpy),
    ]:
        print(f"  {name:<28}{time * 1e3:9.3f} ms {2 * x.nbytes / time / 1e9:8.1f} GB/s")
    print(f"\nsoftly runs at {copy / ours:.0%} of the copy's speed, and {numpy / ours:.1f} times NumPy's.")
    if of_bound > 1:
        raise SystemExit("The result is outside the promised bound.")


if __name__ == "__main__":
    main()
