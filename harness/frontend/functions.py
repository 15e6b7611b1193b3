"""The public function of each op. It is generated, so that it has the op's signature and costs little per call."""

import marshal
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, reduce
from itertools import count
from typing import Any

from opconform.harness import registry
from opconform.harness.call import Call
from opconform.harness.dtypes import DType
from opconform.harness.frontend.dispatch import apply_and_plan
from opconform.harness.frontend.tensor import Tensor
from opconform.harness.frontend.value import Value, install_operators, state
from opconform.harness.op import Op, get_op
from opconform.harness.signature import REQUIRED, Parameter

MAX_PLANS = 512  # for each op

# Plans lie in nested dicts, one level for each part of the key, which is faster than building and hashing a tuple.
_SOURCE = """
def function({signature}):
    try:
        _kernel, _meta = (_plans if name is None and not _state.building else _NONE){lookup}
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    else:
        if _meta is None:
            return _kernel({data})
        _out = _Tensor()
        _out.data = _kernel({data})
        _out.meta = _meta
        return _out
    return _general(name, {{{arguments}}})

def key_of({names}):
    return {key},
"""


def function_named(name: str) -> Callable[..., Any]:
    return function_of(get_op(name))


@cache
def function_of(op: Op) -> Callable[..., Any]:
    plans: dict[Any, Any] = {}
    stored = count(1)
    registry.listeners.append(plans.clear)

    def general(name: Any, given: dict[str, Any]) -> Any:
        outputs, plan = apply_and_plan(Call.bind(op, given, Value), name)
        if plan:
            if next(stored) % MAX_PLANS == 0:
                plans.clear()
            with suppress(ValueError):  # an attribute that cannot be marshalled
                *path, last = scope["key_of"](**given)
                reduce(lambda level, part: level.setdefault(part, {}), path, plans)[last] = tuple(plan)
        return outputs

    parameters = list(op.parameters.values())
    declared = [p.name if p.default is REQUIRED else f"{p.name}=_default_{p.name}" for p in parameters]
    if (positional := len(op.positional_names)) < len(parameters):  # a bare * would slow every call
        declared.insert(positional, "*")
    source = _SOURCE.format(
        signature=", ".join([*declared, "name=None"]),
        names=", ".join(op.parameters),
        lookup="".join(f"[{part}]" for part in _key_sources(op)),
        key=", ".join(_key_sources(op)),
        arguments=", ".join(f"{p.name!r}: {p.name}" for p in parameters),
        data=", ".join(_operand_source(operand, "data", "{}") for operand in op.operands),
    )
    scope: dict[str, Any] = {"_plans": plans, "_general": general, "_state": state, "_NONE": {}, "_Tensor": Tensor}
    scope |= {"_dumps": marshal.dumps, "_type": type} | {f"_default_{p.name}": p.default for p in parameters}
    exec(compile(source, f"<opconform.{op.name}>", "exec"), scope)
    function: Any = scope["function"]
    function.__name__ = function.__qualname__ = op.name
    function.__module__, function.__doc__ = "opconform", op.reference.__doc__
    return function  # type: ignore[no-any-return]


def _key_sources(op: Op) -> Iterator[str]:
    """Plain values are marshalled, which is quick and tells apart what equality does not: 1 and True, 0.0 and -0.0."""
    for operand in op.operands:
        source = _operand_source(operand, "meta", "_dumps({}, 2)")
        yield f"(*{source},)" if operand.is_list else source
    attributes = [p for p in op.parameters.values() if not p.is_operand]
    yield from (p.name for p in attributes if DType in p.options)
    if plain := [p for p in attributes if DType not in p.options]:
        are_defaults = " and ".join(f"{p.name} is _default_{p.name}" for p in plain)
        yield f"{are_defaults} or _dumps(({', '.join(p.name for p in plain)},), 2)"
    if not op.operands:
        yield "_state.place"


def _operand_source(operand: Parameter, field: str, if_plain: str) -> str:
    name = operand.name
    if operand.is_list:
        return f"[_each.{field} for _each in {name}]"
    if operand.options:
        return f"{name}.{field} if _type({name}) is _Tensor else {if_plain.format(name)}"
    return f"{name}.{field}"


install_operators(function_named)
