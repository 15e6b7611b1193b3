"""Rounding to integers, and casts."""

from collections.abc import Iterator

from opconform import ALL, FLOAT, Case, Data, Op, case, elementwise_cases, fills, generate_tests
from opconform.harness.dtypes import DType, complex64, complex128, float32, float64, kind
from opconform.suites.elementwise_cases import LONG, specials_then_any
from opconform.suites.elementwise_fills import fitting


def astype_cases(op: Op, dtype: DType) -> Iterator[Case]:
    usual = {float32: float64, complex64: complex128, complex128: complex64}.get(dtype, float32)
    yield from elementwise_cases(op, dtype, attrs=[{"dtype": usual}])
    yield case("memory", x=Data((5, 7)), dtype=dtype)
    for target in ALL:
        if kind(dtype) == "complex" and kind(target) in ("integer", "float"):
            continue
        yield case("attrs", x=Data((1021,)), dtype=target, fill=specials_then_any)
        yield case("output", x=Data((LONG,)), dtype=target, fill=fills.mixed, period=509)
        if "bool" not in (kind(dtype), kind(target)):
            yield case("output", x=Data((1021,)), dtype=target, fill=fitting(target))
        if kind(dtype) == "float" and kind(target) == "integer":
            yield case("output", x=Data((67,)), dtype=target, fill=fills.specials, unspecified=True)
        if target in FLOAT:
            yield case("grad", x=Data((67,)), dtype=target)


generate_tests(globals(), "ceil floor round trunc", elementwise_cases)
generate_tests(globals(), "astype", astype_cases)
