"""The place `reference`: every op's reference, rounded once to the dtype asked for."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from opconform.harness.call import Call
from opconform.harness.expectation import evaluate
from opconform.harness.op import all_ops
from opconform.harness.place import Kernel


class _References(Mapping[str, Kernel]):
    """A live view, so that an op declared later is here too."""

    def __init__(self, *, gradients: bool) -> None:
        self.gradients = gradients

    def __iter__(self) -> Iterator[str]:
        return (name for name in all_ops() if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Kernel:
        op = all_ops()[name]
        if not op.has_reference or (self.gradients and not op.gradient):
            raise KeyError(name)

        def kernel(*args: Any, **kwargs: Any) -> Any:
            call = Call.received(op, args, kwargs, self.gradients)
            outputs = evaluate(call)
            return outputs if isinstance(call.specs(), tuple) else outputs[0]

        return kernel


KERNELS = _References(gradients=False)
GRADIENTS = _References(gradients=True)
FRONT_END = True
VERSION = f"NumPy {np.__version__}"
