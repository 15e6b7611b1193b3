"""The cases of an op on operands of one shape that treats each position alone: losses, optimizers and add_n."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from opconform.harness import fills
from opconform.harness.case import Case, Data, case
from opconform.harness.dtypes import Shape
from opconform.harness.fills import Fill
from opconform.suites.elementwise_cases import EMPTIES, LONG, RANKS, TAIL
from opconform.suites.lane_cases import MEDIUM
from opconform.suites.lane_fills import large_ties

_VALUES = (fills.moderate, fills.wide, fills.small_integers, fills.specials)


def pointwise_cases(
    operands: Callable[[Shape], dict[str, Any]], attrs: Sequence[Mapping[str, Any]], more_fills: Sequence[Fill] = ()
) -> Iterator[Case]:
    """The first of `attrs` goes with every shape and kind of value."""

    def over(check: str, shape: Shape, **more: Any) -> Case:
        return case(check, **{**operands(shape), **attrs[0], **more})

    yield over("output", (3, 5, 4, 6), typical=True)
    yield over("output", (263, 257), typical=True, period=251)
    yield from (over("output", shape) for shape in RANKS + EMPTIES)
    for fill in (*_VALUES, *more_fills):
        yield over("output", (509,), fill=fill)
        yield over("grad", (131,), fill=fill)
    yield over("grad", (67,), fill=large_ties)
    for each in attrs[1:]:
        yield over("attrs", (257,), **each, fill=fills.moderate)
        yield over("grad", (67,), **each, fill=fills.moderate)
    yield from (over("output", (length,), fill=fills.mixed) for length in (3, 8, 17, 31, 64, 129))
    yield from (over("output", (length,), fill=fills.mixed, period=127) for length in (1025, MEDIUM, LONG))
    for start in range(0, 3 * TAIL, TAIL):  # special values in the scalar tail
        yield over("output", (LONG if start else 127,), fill=fills.crossed(5, start), period=TAIL)
    yield from (over("grad", shape) for shape in [(), (0, 3)])
    name, last = list(operands((2, 3)).items())[-1]
    wrong = [*last[:-1], Data((2, 4))] if isinstance(last, list) else last._replace(shape=(2, 4))
    yield over("errors", (2, 3), **{name: wrong})
