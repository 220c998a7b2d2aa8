"""An op as an operator of PyTorch's dispatcher, which is what compilers and tracers record."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from softly import _core
from softly._ops.op import Call, Result
from softly._torch.rules import Results, Rules

_library = torch.library.Library("softly", "DEF")

_NUMBER = "_number"
_TYPES: dict[str, Any] = {
    "Tensor": torch.Tensor,
    "Scalar": (int, float),
    "float": (int, float),
    "int": int,
    "SymInt": int,
    "bool": bool,
    "str": str,
    "ScalarType": torch.dtype,
}


class Operator:
    """Translates between a call and the flat arguments that the op declares."""

    def __init__(self, rules: Rules, name: str, returns: str) -> None:
        self._rules = rules
        pairs = [argument.split() for argument in rules.op.arguments.split(", ")]
        self._kinds, self.names = [kind for kind, _ in pairs], [name.partition("=")[0] for _, name in pairs]
        # The arguments that are an array or a number.
        self.paired = [name.removesuffix(_NUMBER) for name in self.names if name.endswith(_NUMBER)]
        _library.define(f"{name}({rules.op.arguments}) -> {returns}", tags=torch.Tag.pt2_compliant_tag)
        self.overload = getattr(torch.ops.softly, name).default

    def register(self, setup_context: Callable[..., None], backward: Any, vmap: Any) -> None:
        _library.impl(self.overload, self._run, "CompositeExplicitAutograd")
        torch.library.register_fake(self.overload, self._fake, lib=_library)
        torch.library.register_vmap(self.overload, vmap, lib=_library)
        if self._rules.differentiable:
            torch.library.register_autograd(
                self.overload, backward, setup_context=setup_context, lib=_library
            )

    def __call__(self, call: Call) -> Results:
        output = self.overload(*self.arguments_of(call))
        return output if isinstance(output, tuple) else (output,)

    def has_tensors(self, call: Call) -> bool:
        """Whether the arrays that every call has are PyTorch's."""
        required = [name for kind, name in zip(self._kinds, self.names, strict=True) if kind == "Tensor"]
        return all(isinstance(call[name], torch.Tensor) for name in required)

    def takes(self, call: Call) -> bool:
        """Whether each argument has its declared type. The dispatcher would convert or refuse it."""
        return all(_is_of(*pair) for pair in zip(self._kinds, self.arguments_of(call), strict=True))

    def arguments_of(self, call: Call) -> list[Any]:
        arguments = []
        for name in self.names:
            value = call.get(name.removesuffix(_NUMBER))
            is_other_half = name.endswith(_NUMBER) == isinstance(value, torch.Tensor)
            is_paired = name.endswith(_NUMBER) or name + _NUMBER in self.names
            arguments.append(None if is_paired and is_other_half else value)
        return arguments

    def call_of(self, arguments: Sequence[Any]) -> Call:
        """The dispatcher leaves out the last arguments if they have their default, which is None."""
        call = dict(self._rules.for_gradient)
        for name, value in itertools.zip_longest(self.names, arguments):
            if call.get(name := name.removesuffix(_NUMBER)) is None:
                call[name] = tuple(value) if isinstance(value, list) else value
        return call

    def output_of(self, results: Results) -> Any:
        """An operator cannot return None, so a result that is not asked for is empty."""
        first = next(result for result in results if result is not None)
        filled = tuple(first.new_empty(0) if result is None else result for result in results)
        return filled if len(filled) > 1 else filled[0]

    def _blanks(self, call: Call) -> Call:
        """The real operator and its fake make their results in one way, so that the strides agree."""
        declared = self._rules.operator_results(call)
        return {name: result and _blank(call[result.like], result) for name, result in declared.items()}

    def _run(self, *arguments: Any) -> Any:
        op, call = self._rules.op, self.call_of(arguments)
        results = op.compute(call, "run") if op.compute else _core.run_into(op, call, self._blanks(call))
        return self.output_of(results)

    def _fake(self, *arguments: Any) -> Any:
        """It leaves errors to the real operator, which has the library's."""
        call = self.call_of(arguments)
        (owner, first), *others = [item for item in call.items() if isinstance(item[1], torch.Tensor)]
        for name, tensor in others:
            # One meta tensor among real ones leads here too, and must not pass for a result.
            if tensor.device != first.device and "meta" in (tensor.device.type, first.device.type):
                raise ValueError(
                    f"{name} is on {tensor.device}; it must be on {owner}'s device, {first.device}"
                )
        return self.output_of(tuple(self._blanks(call).values()))


def _is_of(kind: str, value: Any) -> bool:
    if kind == "int[]":
        return all(_is_of("int", item) for item in value)
    if value is None:
        return kind.endswith("?")
    return isinstance(value, _TYPES[kind.removesuffix("?")]) and (
        kind == "bool" or not isinstance(value, bool)
    )


def _blank(like: Any, result: Result) -> Any:
    dtype = torch.promote_types(like.dtype, torch.float32) if result.dtype == "working" else result.dtype
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    if result.shape is None:
        return torch.empty_like(like, dtype=dtype)
    return like.new_empty(result.shape, dtype=dtype)
