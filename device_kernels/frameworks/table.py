"""An adapter is a table from op name to an expression in a framework's own words, over the op's parameter names.

The kernel, its gradient and the standalone script all come from that one expression.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from opconform.device_kernels.frameworks.excerpt import excerpt
from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import Array
from opconform.harness.op import Op, all_ops
from opconform.harness.place import Kernel, Place
from opconform.harness.source import Source, literal, moves


def alike(template: str, names: str) -> dict[str, str]:
    """`alike("torch.{}(x)", "exp round=rint")`: ops that differ only in name, which is theirs after an equals sign."""
    return {name.partition("=")[0]: template.format(name.rpartition("=")[2]) for name in names.split()}


@dataclass(eq=False)
class Table:
    """Expressions and source may use any top-level name of `module`. In a script a dtype is its name, a string."""

    module: str
    expressions: Mapping[str, str]
    moved: Callable[[str, Array], str]  # source that moves this NumPy array, which has float32 in place of bfloat16
    fetched: str = "np.asarray(each)"  # source that brings `each` output back, as float32 in place of bfloat16
    constants: Mapping[str, Any] = field(default_factory=dict)  # further names, with plain values: `device`
    autograd: str = ""  # names `f(function, inputs, cotangents)`, which gives a gradient for each input
    graph: str = ""  # names `f(function)`, which gives a function that runs it as a graph on the place's arrays
    setup: str = ""  # source with which a script starts

    def place(self, library: str, **fields: Any) -> Place:
        """`library` does all the work, and `fields` are the other fields of Place."""
        ops = [all_ops()[name] for name in self.expressions]
        gradients = {op.name: self._gradient(op) for op in ops if op.gradient and self.autograd}
        kernels = {op.name: self.kernel(op, self.expressions[op.name]) for op in ops}
        place = Place(kernels, gradients, libraries=dict.fromkeys(kernels, library), **fields)
        place.script, place.run_static = self.script, partial(self._run_graph, place) if self.graph else None
        return place

    @cached_property
    def scope(self) -> dict[str, Any]:
        return {**vars(sys.modules[self.module]), **self.constants}

    def kernel(self, op: Op, expression: str, *, is_gradient: bool = False) -> Kernel:
        positional = [name for name, parameter in op.parameters.items() if not parameter.keyword_only]
        keywords = [name for name in op.parameters if name not in positional]
        signature = ", ".join(["g"] * is_gradient + positional + ["*"] * bool(keywords) + keywords)
        kernel: Any = eval(f"lambda {signature}: {expression}", self.scope)
        kernel.__name__, kernel.source = op.name, expression
        return kernel  # type: ignore[no-any-return]

    def _gradient(self, op: Op) -> Kernel:
        kernels: dict[str, Kernel] = {}  # by expression, which depends on the operands that are floating arrays

        def gradient(g: Any, *args: Any, **kwargs: Any) -> Any:
            expression = self._expression(Call.received(op, (g, *args), kwargs, is_gradient=True))
            if expression not in kernels:
                kernels[expression] = self.kernel(op, expression, is_gradient=True)
            gradients = tuple(kernels[expression](as_tuple(g), *args, **kwargs))
            return gradients if len(gradients) > 1 else gradients[0]

        return gradient

    def _expression(self, call: Call, staged: str = "") -> str:
        """The op's, differentiated if the call asks for that, and passed through the function named `staged`."""
        expression, arrays = self.expressions[call.op.name], dict(call.arrays())
        starred = {name: f"*{name}" if name == "g" or call.op.parameters[name].is_list else name for name in arrays}
        if call.cotangents is not None:
            floating = [name for name, array in arrays.items() if "float" in str(array.dtype).lower()]
            inputs = ", ".join(starred[name] for name in floating if name in call.op.differentiable_operands)
            expression = f"{self.autograd}(lambda {inputs}: {expression}, [{inputs}], g)"
        if not staged:
            return expression
        inputs = ", ".join(starred)
        return f"{staged}(lambda {inputs}: {expression})({inputs})"

    def _run_graph(self, place: Place, call: Call) -> list[Array]:
        moved = call.map(lambda _, array: place.to_device(array))
        outputs = eval(self._expression(call, self.graph), self.scope | moved.arguments | {"g": moved.cotangents})
        return [place.to_host(output) for output in as_tuple(outputs)]

    def staged(self, call: Call, via: str) -> str:
        return self.graph if via == "static" else ""

    def script(self, call: Call, via: str) -> Source:
        run = [
            f"out = {self._expression(call, self.staged(call, via))}",
            "out = out if isinstance(out, (tuple, list)) else [out]",
            f"got = [{self.fetched} for each in out]",
        ]
        there = moves(call, self.moved)
        uses = "\n".join(["np", self.setup, there, *run])
        constants = [f"{name} = {literal(value)}" for name, value in self.constants.items() if name in uses]
        definitions = [excerpt(self.module, uses), "\n".join([*constants, self.setup]).strip()]
        return Source("\n\n".join(definitions).strip(), there, "\n".join(run))
