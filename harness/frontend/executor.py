"""Running a program on a place."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opconform.harness.call import as_tuple
from opconform.harness.dtypes import Array
from opconform.harness.errors import unknown
from opconform.harness.frontend.autograd import history
from opconform.harness.frontend.dispatch import apply
from opconform.harness.frontend.program import Program, Variable, default_main_program
from opconform.harness.frontend.tensor import Tensor, get_device, wrap
from opconform.harness.frontend.value import state
from opconform.harness.place import Place, get_place
from opconform.harness.shapes import Spec

_globals: dict[str, Array] = {}  # on the host, so that executors on any place share them


class Executor:
    def __init__(self, place: str | Place | None = None) -> None:
        self.place = get_place(place) if place else get_device()

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[Any, Any] | None = None,
        fetch_list: Sequence[Variable | str] | Variable | str = (),
    ) -> list[Array]:
        """Run as much of the program as the fetched variables need, and return their values."""
        program = program or default_main_program()
        fetched = [_find(each, program.variables) for each in as_tuple(fetch_list)]
        origins = history(fetched)
        known = program.variables | {x.name: x for origin in origins for _, x in origin.call.arrays()}
        fed = {(variable := _find(key, known)).name: _checked(variable, value) for key, value in (feed or {}).items()}
        _globals.update(program.initial_values)
        _globals.update({name: value.copy() for name, value in fed.items() if known[name].persistable})
        computed: dict[int, tuple[Tensor, ...]] = {}
        inputs: dict[str, Tensor] = {}

        def value_of(variable: Variable) -> Tensor:
            name = variable.name
            if variable.origin and name not in fed:
                return computed[variable.origin.serial][variable.position]
            if name not in fed and name not in _globals:
                raise ValueError(f"{variable!r} has no value: feed it or, for a global, run the start-up program")
            if name not in inputs:
                inputs[name] = wrap(fed[name] if name in fed else _globals[name], self.place)
            return inputs[name]

        before = state.place, state.building
        state.place, state.building = self.place, False
        try:
            for origin in origins:
                computed[origin.serial] = as_tuple(apply(origin.call.map(lambda _, variable: value_of(variable))))
        finally:
            state.place, state.building = before
        return [np.array(value_of(variable).numpy()) for variable in fetched]


def _find(key: Variable | str, variables: Mapping[str, Variable]) -> Variable:
    if isinstance(key, Variable):
        if variables.get(key.name) is not key and not key.persistable:
            raise ValueError(f"{key!r} belongs to another program")
        return key
    if not isinstance(key, str):
        raise TypeError(f"{key!r} must be a variable or the name of one")
    if key not in variables:
        raise unknown("variable", key, variables)
    return variables[key]


def _checked(variable: Variable, value: Any) -> Array:
    array = np.asarray(value, None if hasattr(value, "dtype") else variable.dtype)
    if array.dtype != variable.dtype:
        raise TypeError(f"{variable!r} was fed {array.dtype}")
    if not Spec(variable.shape, variable.dtype).admits(array.shape):
        raise ValueError(f"{variable!r} was fed the shape {list(array.shape)}")
    return array
