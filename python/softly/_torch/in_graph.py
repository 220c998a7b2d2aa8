"""A call under torch.func inside torch.compile. Importing this loads the compiler, so only that does."""

from typing import Any

import torch

from softly._torch.route import dispatch_transformed
from softly._torch.rules import Results


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def transformed(op: str, /, **call: Any) -> Results:
    """Dynamo cannot follow an autograd function through the transforms, but the tracer after it can."""
    return dispatch_transformed(op, call)
