"""The public function of each op. It is generated, so that it has the op's signature and costs little per call."""

from collections.abc import Callable
from functools import cache
from typing import Any

from opconform.harness import registry
from opconform.harness.call import Call
from opconform.harness.dtypes import DType
from opconform.harness.frontend.dispatch import apply_and_plan
from opconform.harness.frontend.eager import Plan
from opconform.harness.frontend.tensor import Meta, Tensor
from opconform.harness.frontend.value import Value, install_operators, state
from opconform.harness.op import Op, get_op
from opconform.harness.shapes import UNKNOWN
from opconform.harness.signature import REQUIRED, Parameter

MAX_PLANS = 512  # for each op

_SOURCE = """
def function({signature}):
    _key = None
    try:
        _kernel, _meta = _direct[_key := (_state.building, name, {key})]
    except (AttributeError, KeyError, TypeError):
        return _general(_key, name, {{{arguments}}})
    _out = _new(_Tensor)
    _out.data = _kernel({data})
    _out.meta = _meta
    return _out
"""


def function_named(name: str) -> Callable[..., Any]:
    return function_of(get_op(name))


@cache
def function_of(op: Op) -> Callable[..., Any]:
    direct: dict[Any, Plan] = {}  # calls on tensors alone that give one tensor of a known shape
    plans: dict[Any, Plan] = {}  # the others
    registry.listeners += [direct.clear, plans.clear]

    def general(direct_key: Any, name: Any, given: dict[str, Any]) -> Any:
        key = (state.building, state.place, repr(name), *map(_key_of, given.values()))
        if plan := plans.get(key):
            return plan([given[operand.name] for operand in op.operands])
        outputs, plan = apply_and_plan(Call.bind(op, given, Value), name)
        if plan:
            is_direct = direct_key and isinstance(plan.metas, Meta) and UNKNOWN not in plan.metas.shape
            store = direct if is_direct else plans
            if len(store) >= MAX_PLANS:
                store.clear()
            store[direct_key if is_direct else key] = plan
        return outputs

    parameters = list(op.parameters.values())
    declared = [p.name if p.default is REQUIRED else f"{p.name}=_default_{p.name}" for p in parameters]
    positional = sum(not p.keyword_only for p in parameters)
    source = _SOURCE.format(
        signature=", ".join([*declared[:positional], "*", *declared[positional:], "name=None"]),
        key=", ".join([*map(_key_source, parameters), *["_state.place"] * (not op.operands)]),
        arguments=", ".join(f"{p.name!r}: {p.name}" for p in parameters),
        data=", ".join(map(_data_source, op.operands)),
    )
    scope = {"_direct": direct, "_general": general, "_state": state, "_new": object.__new__, "_Tensor": Tensor}
    scope |= {"_repr": repr} | {f"_default_{p.name}": p.default for p in parameters}
    exec(compile(source, f"<opconform.{op.name}>", "exec"), scope)
    function: Any = scope["function"]
    function.__name__ = function.__qualname__ = op.name
    function.__module__, function.__doc__ = "opconform", op.reference.__doc__
    return function  # type: ignore[no-any-return]


def _key_of(value: Any) -> Any:
    """`repr` tells apart what equality does not: 1 from True, and 0.0 from -0.0."""
    if isinstance(value, Value):
        return getattr(value, "meta", None) or object()
    return tuple(map(_key_of, value)) if isinstance(value, list | tuple) else repr(value)


def _key_source(parameter: Parameter) -> str:
    name = parameter.name
    if not parameter.is_operand:
        return name if DType in parameter.options else f"{name} is _default_{name} or _repr({name})"
    return _operand_source(parameter, "meta").replace("[", "*[", 1)


def _data_source(parameter: Parameter) -> str:
    return _operand_source(parameter, "data")


def _operand_source(parameter: Parameter, field: str) -> str:
    name = parameter.name
    if parameter.is_list:
        return f"[_each.{field} for _each in {name}]"
    return f"None if {name} is None else {name}.{field}" if parameter.default is None else f"{name}.{field}"


install_operators(function_named)
