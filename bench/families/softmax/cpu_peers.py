"""Softmax on a CPU by ONNX Runtime and by JAX. Each wraps the NumPy buffers once, outside the timing."""

from typing import Any

from numpy.typing import NDArray

from bench.harness.arrays import numpy_dtype
from bench.harness.contest import Contender, Unsupported
from bench.harness.workload import Workload


def onnxruntime(work: Workload, x: NDArray[Any], out: NDArray[Any]) -> Contender:
    import onnxruntime as ort
    from onnx import helper

    if work.dtype == "bf16":
        raise Unsupported("it has no bf16 kernel")
    if work.operation == "logsumexp":
        node = helper.make_node("ReduceLogSumExp", ["x"], ["out"], axes=[work.axis], keepdims=0)
    else:
        kind = {"softmax": "Softmax", "log_softmax": "LogSoftmax"}[work.operation]
        node = helper.make_node(kind, ["x"], ["out"], axis=work.axis)
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    ends = ([helper.make_tensor_value_info(name, element, a.shape)] for name, a in (("x", x), ("out", out)))
    graph = helper.make_graph([node], "softmax", *ends)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])

    options = ort.SessionOptions()
    options.intra_op_num_threads = work.threads
    options.log_severity_level = 3
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    if work.whole_call:
        return lambda _x, _out: session.run(None, {"x": x})[0]
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, x.dtype.type, x.shape, x.ctypes.data)
    binding.bind_output("out", "cpu", 0, out.dtype.type, out.shape, out.ctypes.data)

    def run(_x: Any, _out: Any) -> Any:
        session.run_with_iobinding(binding)
        return out

    return run


def jax(work: Workload, x: NDArray[Any], out: NDArray[Any]) -> Contender:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    operation = getattr(jax.nn, work.operation)
    # JAX would round every step to 16 bits, and so miss even a peer's bound.
    work_type = numpy_dtype("f64" if work.dtype == "f64" else "f32")

    def compute(source: Any, _spent: Any) -> Any:
        return operation(source.astype(work_type), axis=work.axis).astype(source.dtype)

    if work.whole_call:
        allocating, resident = jax.jit(compute), jax.device_put(x)
        return lambda _x, _out: allocating(resident, None).block_until_ready()
    # Each call takes over the last one's result as its own buffer, so JAX pays for no fresh pages either.
    compiled = jax.jit(compute, donate_argnums=1, keep_unused=True)
    source, result = jax.device_put(x), jax.numpy.zeros(out.shape, out.dtype)

    def run(_x: Any, _out: Any) -> Any:
        nonlocal result
        result = compiled(source, result).block_until_ready()
        return result

    return run


PEERS = {"onnxruntime": onnxruntime, "jax": jax}
