"""The fuzz check. Hypothesis draws and shrinks a tape of bytes, which mutates one of the op's own cases.

Starting from a case keeps the call valid with no strategy written for each op. The tape is the id's last part, so
`--case` replays any example, even one that crashed.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from hashlib import blake2b
from typing import Any, TypeVar

import numpy as np

from opconform.harness import fills
from opconform.harness.case import Case, Data
from opconform.harness.checks import Examiner
from opconform.harness.derive import SMALL
from opconform.harness.dtypes import NAME, is_inexact
from opconform.harness.errors import UsageError
from opconform.harness.memory import VIEWS
from opconform.harness.mutation import largest_array, resized
from opconform.harness.results import Result
from opconform.harness.storage import cache_dir

Choice = TypeVar("Choice")

EXAMPLES = {"quick": 3, "standard": 9, "exhaustive": 500}
MAX_SHRINKS = 150
TAPE_BYTES = 48
_SIZES = [*sorted([*range(1, 8), *range(1, 20)]), 23, 24, 29, 31, 33, 40, 47, 48, 61, 66, 96, 100, 130, 200, 260]
_SIZES += [515, 1030]
_VIEWS = [view for view in VIEWS if view != "broadcast"]


class Tape:
    """Each byte makes one choice, and a smaller byte an earlier and simpler one."""

    def __init__(self, content: bytes) -> None:
        self.remaining = iter(content)

    def choose(self, options: Sequence[Choice]) -> Choice:
        return options[next(self.remaining, 0) * len(options) // 256]

    def take(self, count: int) -> bytes:
        return bytes(next(self.remaining, 0) for _ in range(count))


class Fuzzer:
    def __init__(self, examiner: Examiner, cases: Sequence[Case]) -> None:
        self.examiner, self.op, self.dtype = examiner, examiner.op, examiner.dtype
        self.id = f"{self.op.name}/{NAME[self.dtype]}/fuzz"
        plain = [c for c in cases if c.check != "errors" and not (c.base or c.refusal or c.unspecified or c.unless)]
        self.templates = sorted(
            (c for c in plain if not c.period and not c.views and c.size <= SMALL), key=lambda c: c.size == 0
        )
        self.takes_any_value = self.op.is_elementwise or any(c.fill in (fills.mixed, fills.specials) for c in plain)

    def case(self, content: bytes) -> Case:
        tape = Tape(content)
        template = tape.choose(self.templates)
        arguments = self._with_other_attributes(self._with_other_sizes(template.arguments, tape), tape)
        names = [name for name, value in arguments.items() if isinstance(value, Data)]
        views = {name: view for name in names if (view := tape.choose(_VIEWS)) != "dense"}
        data = Case("fuzz", {}, id=f"{self.id}/{tape.take(1).hex()}")  # so that shrinking the rest keeps the data
        case = replace(template, arguments=arguments, views=views, typical=False, data_of=data.id)
        if (
            self.takes_any_value
            and template.check != "grad"
            and (self.op.is_elementwise or template.fill is fills.normal)
        ):
            case.fill = self._planting(template.fill, tape)
        case.id = f"{self.id}/{content.rstrip(bytes(1)).hex() or '00'}"
        return case

    def replayed(self, case_id: str) -> Case:
        try:
            return self.case(bytes.fromhex(case_id.rpartition("/")[2]))
        except ValueError:
            raise UsageError(f"--case {case_id}: a fuzz case's id ends in its whole tape, in hexadecimal") from None

    def _with_other_sizes(self, arguments: dict[str, Any], tape: Tape) -> dict[str, Any]:
        """Dimensions of one length may have to agree, so they change together."""
        lengths = sorted({n for each in Case("fuzz", arguments).operands() for n in each.shape if n > 1}, reverse=True)
        chosen: dict[int, int] = {}

        for length in lengths:
            if self._is_valid(resized(arguments, sizes := chosen | {length: tape.choose(_SIZES)})):
                chosen = sizes
        return resized(arguments, chosen)

    def _with_other_attributes(self, arguments: dict[str, Any], tape: Tape) -> dict[str, Any]:
        """Numbers that were chosen to suit each other and the dtype, such as a range's ends, stay together."""
        for name, parameter in self.op.parameters.items():
            if not parameter.is_operand and parameter.keyword_only and name != "dtype" and tape.choose([False, True]):
                donor = tape.choose(self.templates).arguments
                if name in donor and self._is_valid(changed := arguments | {name: donor[name]}):
                    arguments = changed
        return arguments

    def _is_valid(self, arguments: dict[str, Any]) -> bool:
        return largest_array(self.op, self.dtype, arguments) <= SMALL

    def _planting(self, background: fills.Fill, tape: Tape) -> fills.Fill:
        """Each operand gets a value from the tape, special or of any bits, at one place that all of them share."""
        among, where = (
            tape.choose([fills.constant(1), background, background, background]),
            tape.choose(range(256)) / 255,
        )
        table, values = list(fills.special_values(self.dtype)), list[Any]()
        for _ in self.op.data_operands[:3]:
            special, bits = tape.choose([True, False]), tape.take(8)
            if special or self.dtype.kind in "bc":
                values.append(Tape(bits).choose(table))
            else:
                value = np.frombuffer(bits, self.dtype.newbyteorder(">") if self.dtype.kind != "V" else self.dtype)[0]
                values.append(np.nan if is_inexact(self.dtype) and value != value else value)

        def fill(draw: fills.Draw) -> Any:
            if draw.dtype != self.dtype or len(draw.earlier) >= len(values):
                return among(draw)
            return fills.planted(values[len(draw.earlier)], where, among)(draw)

        return fill

    def examine(self, case: Case) -> Result:
        """A mutation may leave an index out of range. The reference then refuses it, and it is no case."""
        try:
            with np.errstate(all="ignore"):
                sample = self.examiner.sample(case)
                sample.expectation.wants  # noqa: B018
        except (ValueError, IndexError):
            return self.examiner.blank("fuzz")
        if sample.call.cotangents == ():  # no output is left to differentiate
            return self.examiner.blank("fuzz")
        result = self.examiner.examine(case)
        result.check = "fuzz"
        for failure in result.failures:
            failure.inputs = {name: _saved(value) for name, value in sample.call.arguments.items()}
            failure.inputs |= {"g": _saved(list(sample.call.cotangents))} if sample.call.cotangents else {}
        return result

    def explore(self, announce: Callable[[str], None]) -> Result:
        """All the examples as one result, whose one failure, if any, is the smallest found."""
        total, failures, tried = self.examiner.blank("fuzz"), dict[bytes, Result](), set[bytes]()
        settings = self.examiner.settings
        examples = EXAMPLES[settings.level]
        order = sorted(range(TAPE_BYTES), key=lambda at: blake2b(f"{self.id}{at}".encode()).digest())

        def fails(drawn: bytes) -> bool:
            content = bytes(map(drawn.__getitem__, order))
            if content not in tried and len(tried) < examples + MAX_SHRINKS:
                tried.add(content)
                announce((case := self.case(content)).id)
                result = self.examine(case)
                if result.failed:
                    failures[content] = result
                elif not failures:
                    total.absorb(result)
            return content in failures

        if any(map(fails, _tapes(settings.seed, examples))):
            _search(settings.seed, examples, fails)  # which draws the same tapes again, and shrinks the one that fails
            total.absorb(failures[min(failures, key=lambda content: (self.case(content).size, content))])
        return total


class _Found(Exception):
    pass


@cache
def _tapes(seed: int, examples: int) -> list[bytes]:
    """Drawing one costs more than checking it, so all ops and dtypes share these, each in an order of its own."""
    drawn: list[bytes] = []
    _search(seed, examples, drawn.append)
    return drawn


def _search(seed: int, examples: int, fails: Callable[[bytes], bool | None]) -> None:
    import hypothesis
    from hypothesis import HealthCheck, Phase, Verbosity, given, settings, strategies
    from hypothesis.configuration import set_hypothesis_home_dir

    set_hypothesis_home_dir(cache_dir("hypothesis"))  # not the user's folder

    @hypothesis.seed(seed)
    @settings(
        max_examples=examples,
        phases=[Phase.generate, Phase.shrink],
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @given(content=strategies.binary(min_size=TAPE_BYTES, max_size=TAPE_BYTES))
    def search(content: bytes) -> None:
        if fails(content):
            raise _Found

    with suppress(_Found):
        search()


def _saved(value: Any) -> Any:
    """Strict JSON that keeps every bit."""
    if isinstance(value, np.ndarray):
        return {"dtype": NAME[value.dtype], "shape": list(value.shape), "hex": value.tobytes().hex()}
    return [_saved(each) for each in value] if isinstance(value, list) else str(value)
