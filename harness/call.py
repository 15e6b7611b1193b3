"""One application of an op, or of its gradient, to arguments: arrays, tensors, variables or specs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.harness.dtypes import FLOAT, NAME, DType, Scalar, kind, narrow, promote, real_dtype, wider
from opconform.harness.op import Op
from opconform.harness.shapes import Spec, sum_to_shape
from opconform.harness.signature import REQUIRED

_INEXACT = ("float", "complex")
_SCALAR_KINDS = {bool: ("bool",), int: ("integer", *_INEXACT), float: _INEXACT, complex: ("complex",)}


def as_tuple(outputs: Any) -> tuple[Any, ...]:
    return tuple(outputs) if isinstance(outputs, (tuple, list)) else (outputs,)


@dataclass(slots=True)
class Call:
    op: Op
    arguments: dict[str, Any]  # every parameter, in order
    cotangents: tuple[Any, ...] | None = None  # one for each floating output, when this is the gradient's call

    @classmethod
    def bind(cls, op: Op, given: Mapping[str, Any], array_type: Any = np.ndarray) -> "Call":
        """Fill in the defaults and check each argument's type."""
        for name in given.keys() - op.parameters.keys():
            raise TypeError(f"{op.name}: unknown argument {name}={given[name]!r}; it takes {', '.join(op.parameters)}")
        arguments = {}
        for name, parameter in op.parameters.items():
            value = given.get(name, parameter.default)
            if value is REQUIRED:
                raise TypeError(f"{op.name}: the argument {name} is missing")
            if parameter.is_list and isinstance(value, list | tuple) and all(isinstance(v, array_type) for v in value):
                if not value:
                    raise ValueError(f"{op.name}: {name}=[] needs at least one tensor")
                value = list(value)
            elif parameter.is_list or not (parameter.is_operand and isinstance(value, array_type)):
                value = parameter.convert(op.name, value) if name in given else value
            arguments[name] = value
        return cls(op, arguments)

    @classmethod
    def unchecked(cls, op: Op, given: dict[str, Any]) -> "Call":
        """Fill in the defaults, and keep whatever is wrong with the arguments."""
        return cls(op, {name: parameter.default for name, parameter in op.parameters.items()} | given)

    @classmethod
    def received(cls, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], is_gradient: bool = False) -> "Call":
        """The call that a kernel was given: the inverse of `split`."""
        positional = dict(zip(op.parameters, args[is_gradient:], strict=False))
        return cls(op, cls.unchecked(op, positional | kwargs).arguments, as_tuple(args[0]) if is_gradient else None)

    def split(self) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of a kernel, a reference or a rule."""
        args, kwargs = [], {}
        if self.cotangents is not None:
            args.append(self.cotangents[0] if len(self.cotangents) == 1 else self.cotangents)
        positional = self.op.positional_names
        for name, value in self.arguments.items():
            if name in positional:
                args.append(value)
            else:
                kwargs[name] = value
        return args, kwargs

    def apply(self, function: Callable[..., Any], *first: Any) -> Any:
        args, kwargs = self.split()
        return function(*first, *args, **kwargs)

    def arrays(self) -> list[tuple[str, Any]]:
        """Each array argument with its parameter's name; cotangents are called `g`."""
        found = []
        for name in self.op.operand_names:
            value = self.arguments[name]
            if type(value) is list:
                found += [(name, each) for each in value]
            elif hasattr(value, "shape"):
                found.append((name, value))
        return found + [("g", each) for each in self.cotangents] if self.cotangents else found

    def map(self, convert: Callable[[str, Any], Any]) -> "Call":
        """The same call with `convert(name, array)` in place of each array, in the order of `arrays`."""
        arguments = self.arguments.copy()
        for name in self.op.operand_names:
            value = arguments[name]
            if type(value) is list:
                arguments[name] = [convert(name, each) for each in value]
            elif hasattr(value, "shape"):
                arguments[name] = convert(name, value)
        return Call(self.op, arguments, self.cotangents and tuple(convert("g", each) for each in self.cotangents))

    def differentiable(self) -> list[tuple[str, Any]]:
        """The arrays that a gradient kernel returns a gradient for."""
        names = self.op.differentiable_operands
        return [
            (name, value)
            for name, value in Call(self.op, self.arguments).arrays()
            if name in names and value.dtype in FLOAT
        ]

    def dtype(self) -> DType:
        """The dtype that selects the kernel: the data operands' common one, else the first operand's or output's."""
        op, arrays = self.op, self.arrays()
        data = [(name, value.dtype) for name, value in arrays if name in op.data_operands]
        if data:
            try:
                return promote([dtype for _, dtype in data])
            except TypeError as error:
                raise TypeError(
                    f"{op.name}: {', '.join(f'{name} is {dtype}' for name, dtype in data)}: {error}"
                ) from None
        if op.data_operands:
            raise TypeError(f"{op.name}: one of {', '.join(op.data_operands)} must be a tensor")
        if not arrays and isinstance(named := self.arguments.get("dtype"), np.dtype):
            return named  # without inference, so that an invalid call still reaches a kernel that should refuse it
        return arrays[0][1].dtype if arrays else as_tuple(self._infer())[0].dtype  # type: ignore[no-any-return]

    def with_arrays_for_scalars(self, wrap: Callable[[Any], Any] = lambda array: array) -> "Call":
        """Turn each Python scalar among the data operands into a 0-d array of the common dtype."""
        scalars = {
            name: value for name in self.op.data_operands if type(value := self.arguments[name]) in _SCALAR_KINDS
        }
        if not scalars:
            return self
        dtype = self.dtype()
        arrays = {name: wrap(self._scalar_array(name, value, dtype)) for name, value in scalars.items()}
        return Call(self.op, self.arguments | arrays, self.cotangents)

    def _scalar_array(self, name: str, value: Scalar, dtype: DType) -> Any:
        if isinstance(value, complex) and kind(dtype) == "float":
            dtype = promote([dtype, np.dtype(np.complex64)])
        if kind(dtype) not in _SCALAR_KINDS[type(value)]:
            raise TypeError(f"{self.op.name}: {name}={value!r} is of another kind than {dtype}")
        try:
            with np.errstate(over="ignore"):
                return narrow(np.array(value, wider(dtype)), dtype)
        except OverflowError:
            raise ValueError(f"{self.op.name}: {name}={value!r} does not fit in {dtype}") from None

    def specs(self) -> Spec | tuple[Spec, ...]:
        """The shape and dtype of each output. Raises TypeError or ValueError if the call has no meaning."""
        op = self.op
        if self.cotangents is not None:
            gradients = tuple(
                Spec(tuple(value.shape), value.dtype) for _, value in self.with_arrays_for_scalars().differentiable()
            )
            return gradients[0] if len(gradients) == 1 else gradients
        call = self.with_arrays_for_scalars()
        dtype = call.dtype()
        if dtype not in op.dtypes:
            subject = next((name for name, _ in call.arrays() if name in op.data_operands), "dtype")
            raise TypeError(f"{op.name}: {subject} is {dtype}; it takes {', '.join(NAME[each] for each in op.dtypes)}")

        def describe(name: str, value: Any) -> Spec:
            role = op.parameters[name].role
            if role not in ("data", "any", kind(value.dtype)):
                raise TypeError(f"{op.name}: {name} is {value.dtype}; it must be of {role} dtype")
            return Spec(tuple(value.shape), dtype if role == "data" else value.dtype)

        return call.map(describe)._infer()

    def _infer(self) -> Spec | tuple[Spec, ...]:
        try:
            specs = self.apply(self.op.infer) if self.op.infer else self._infer_by_running()
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{self.op.name}: {error}") from error
        return specs if isinstance(specs, Spec) else tuple(specs)

    def _infer_by_running(self) -> Spec | tuple[Spec, ...]:
        """A floating output has the precision of the data operands; any other has the dtype that NumPy gives it."""
        stand_ins = self.map(lambda name, spec: np.full(spec.shape, name in self.op.data_operands, spec.dtype))
        with np.errstate(all="ignore"):
            outputs = stand_ins.apply(self.op.reference)
        data = next((spec.dtype for name, spec in self.arrays() if name in self.op.data_operands), None)

        def describe(output: Any) -> Spec:
            dtype = np.asarray(output).dtype
            if data is not None and kind(dtype) == "float" and kind(data) in ("float", "complex"):
                dtype = real_dtype(data)
            return Spec(np.shape(output), dtype)

        return tuple(map(describe, outputs)) if isinstance(outputs, tuple | list) else describe(outputs)

    def outputs_of(self, function: Callable[..., Any]) -> tuple[Any, ...]:
        """Evaluate a reference or an algorithm, and lay its results out as a kernel's are."""
        results = self.apply(function)
        if self.cotangents is None:
            return as_tuple(results)
        names = self.op.differentiable_operands
        gradients = []
        for name, result in zip(names, (results,) if len(names) == 1 else results, strict=True):
            value = self.arguments[name]
            pairs = zip(value, result, strict=True) if isinstance(value, list) else [(value, result)]
            gradients += [
                sum_to_shape(g, x.shape) for x, g in pairs if hasattr(x, "shape") and kind(x.dtype) == "float"
            ]
        return tuple(gradients)
