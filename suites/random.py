"""Random ops. Long samples test the distribution; the others test shapes, ranges and seeding."""

from collections.abc import Iterator
from typing import Any

from opconform import Case, Data, Op, case, fills, generate_tests
from opconform.harness.dtypes import DType, float_format
from opconform.suites.elementwise_cases import LONG
from opconform.suites.movement_cases import EMPTIES, GRADIENT_OPERANDS, LARGE, LENGTHS, RANKS, refused

_SHAPES = [*RANKS, *EMPTIES, *((length,) for length in LENGTHS)]
_SEEDS = (1, 0, 12345, 2**31 - 2)


def sampling_cases(op: Op, dtype: DType) -> Iterator[Case]:
    form = float_format(dtype)
    far = 2.0 ** (form.digits * 2 // 3) + 0.5  # a float32 cannot hold float64's
    if op.name == "uniform":
        spans = [(0.0, 1.0), (-3.0, 5.0), (-2.0, -1.5), (far, far + 2), (-form.max / 4, form.max / 2), (0.0, 2.0**-10)]
        settings: list[dict[str, Any]] = [{"low": low, "high": high} for low, high in spans]
        yield refused("low", shape=(3,), low=1.0, high=0.0, dtype=dtype)
    else:
        moments = [(0.0, 1.0), (-3.0, 0.25), (1.0, 7.0), (far, 2.0), (0.0, form.max / 16), (2.5, 0.0)]
        settings = [{"mean": mean, "std": std} for mean, std in moments]
        yield refused("std", shape=(3,), std=-1.0, dtype=dtype)
    yield case("output", shape=(7, 33), seed=1, dtype=dtype, typical=True)
    for turn, shape in enumerate(_SHAPES):
        yield case("output", shape=shape, **settings[turn % 3], seed=_SEEDS[turn % 4], dtype=dtype)
    yield from (case("attrs", shape=(8209,), **each, seed=7, dtype=dtype) for each in settings)
    yield case("output", shape=(2 * LONG,), seed=2, dtype=dtype)
    yield case("output", shape=LARGE[1], **settings[1], seed=3, dtype=dtype)
    yield case("errors", shape=(2, -1), dtype=dtype)


def dropout_cases(op: Op, dtype: DType) -> Iterator[Case]:
    rates = (0.25, 0.1, 0.5, 0.9)
    yield case("output", x=Data((3, 5, 4, 6)), p=0.3, seed=1, typical=True)
    for turn, shape in enumerate(_SHAPES):
        yield case("output", x=Data(shape), p=rates[turn % 4], seed=_SEEDS[turn % 3])
    for attrs in [{"p": 0.0}, {"p": 1.0}, {"p": 0.3, "training": False}, {"p": 0.3}, {"p": 0.9}]:
        yield from (case("attrs", x=Data((1025,)), **attrs, seed=5, fill=fill) for fill in (fills.mixed, fills.wide))
        yield case("grad", x=Data((1025,)), **attrs, seed=5)
    yield case("output", x=Data((2 * LONG,)), p=0.1, seed=2, fill=fills.constant(1))
    yield case("output", x=Data(LARGE[1]), p=0.75, seed=3, fill=fills.constant(-3))
    yield case("grad", x=Data((LONG,)), p=0.4, seed=4, fill=fills.constant(1), cotangent=fills.constant(1))
    yield case("grad", x=Data((8209,)), p=0.4, seed=4, fill=fills.constant(0))  # the mask cannot be read off the output
    yield from (case("grad", x=Data((257,)), p=0.4, seed=4, fill=fill) for fill in GRADIENT_OPERANDS)
    yield from (refused("p", x=Data((3,)), p=p) for p in (-0.1, 1.5))


generate_tests(globals(), "uniform normal", sampling_cases)
generate_tests(globals(), "dropout", dropout_cases)
