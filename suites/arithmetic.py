"""Arithmetic."""

from collections.abc import Iterator
from functools import partial

from opconform import Case, Data, Op, case, elementwise_cases, fills, generate_tests
from opconform.harness.dtypes import DType
from opconform.suites.elementwise_cases import LONG, specials_then_any
from opconform.suites.elementwise_fills import multiples, powers

SCALINGS = [{"scale": 0.1, "bias": 1.3}, {}, {"scale": -2.5, "bias": 0.7, "bias_after_scale": False}, {"scale": 3.0}]


def clip_cases(op: Op, dtype: DType) -> Iterator[Case]:
    yield from elementwise_cases(op, dtype, promotes=False)
    yield case("output", x=Data((5, 7)), fill=fills.mixed)
    yield case("output", x=Data((257,)), min=1, max=6, fill=fills.mixed)
    # Some places take only bounds that are single numbers, and the others may have a path of their own for them.
    yield case(
        "output",
        x=Data((7, 33)),
        min=Data((), fill=fills.constant(1)),
        max=Data((), fill=fills.constant(3)),
        typical=True,
    )
    yield case("output", x=Data((LONG,)), min=1, max=6, fill=fills.mixed, period=509)
    for bound in ("min", "max"):
        for value in fills.special_values(dtype)[:12]:
            single = Data((), fill=fills.constant(value))
            yield case("output", **{"x": Data((127,)), bound: single}, fill=specials_then_any)
        yield case("output", **{"x": Data((2500,)), bound: Data((2500,))}, fill=fills.crossed())
        yield case("output", **{"x": Data((257,)), bound: 0}, fill=fills.mixed)
        yield case("broadcast", **{"x": Data((5, 1)), bound: Data((7,))})
        yield case("grad", **{"x": Data((67,)), bound: Data((67,))}, fill=fills.small_integers)


generate_tests(globals(), "add subtract multiply square reciprocal negative positive abs sign", elementwise_cases)
generate_tests(globals(), "copysign nextafter maximum minimum conj real imag", elementwise_cases)
generate_tests(globals(), "divide floor_divide remainder fmod", partial(elementwise_cases, more_fills=[multiples]))
generate_tests(globals(), "pow", partial(elementwise_cases, more_fills=[powers]))
generate_tests(globals(), "scale", partial(elementwise_cases, attrs=SCALINGS))
generate_tests(globals(), "clip", clip_cases)
