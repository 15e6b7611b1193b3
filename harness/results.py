"""The record of a run, and its file. docs/reports.md describes the format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from opconform.harness.records import Malformed, from_json, load_record, save_record

FORMAT = 1
FILE_NAME = "results.json"
CHECKS = ("output", "broadcast", "errors", "attrs", "layout", "memory", "grad", "fuzz")
SHORT_DTYPES = {
    "bool": "b",
    **{f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"},
    **{"complex64": "c64", "complex128": "c128"},
}
# Both run from the worst to the mildest.
VERDICTS = ("crash", "timeout", "fail", "not_run", "known", "pass", "unsupported")
KINDS = (
    *("crash", "timeout", "memory", "wrong-value", "exception", "shape", "dtype", "gradient"),
    *("special-value", "missing-error", "contract", "accuracy", "signed-zero"),
)
NONCONFORMING = VERDICTS[:3]
STALE = "stale"  # the "kind" of the problem that a known failure no longer fails


@dataclass
class Failure:
    case: str
    kind: str
    message: str
    rerun: str = ""
    script: str = ""  # a standalone reproducer
    known: str = ""  # the reason given in the known-failures file
    inputs: dict[str, Any] = field(default_factory=dict)  # of a fuzz case; an array is its dtype, shape and hex bytes


@dataclass
class Result:
    """One check of one op in one dtype on one place."""

    place: str
    op: str
    dtype: str
    check: str
    verdict: str = "unsupported"
    cases: int = 0
    failed: int = 0
    elements: int = 0
    max_ulp: float = 0.0
    failures: list[Failure] = field(default_factory=list)
    bound_share: float = 0.0
    unsupported: int = 0  # calls that the place declined
    family: str = ""
    kernel: str = ""  # "native", "transformed ..." or "fallback ..."
    library: str = ""
    reason: str = ""  # why it is unsupported
    tolerances: list[str] = field(default_factory=list)  # given by hand, in place of the op's bound
    error_curve: list[list[float]] = field(default_factory=list)  # [input, worst ULP error near it]

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.place, self.op, self.dtype, self.check

    def absorb(self, other: "Result") -> None:
        if other.verdict != self.verdict:
            self.verdict = worst(self.verdict, other.verdict)
        self.cases += other.cases
        self.failed += other.failed
        self.elements += other.elements
        self.unsupported += other.unsupported
        self.failures += other.failures
        self.max_ulp = max(self.max_ulp, other.max_ulp)
        self.bound_share = max(self.bound_share, other.bound_share)
        self.tolerances += [each for each in other.tolerances if each not in self.tolerances]
        self.family, self.reason = self.family or other.family, self.reason or other.reason
        self.kernel, self.library = self.kernel or other.kernel, self.library or other.library
        self.error_curve = self.error_curve or other.error_curve

    def as_row(self) -> tuple[Any, ...]:
        """The arguments that make it again, which pickle several times faster."""
        return tuple(vars(self).values())

    def to_json(self) -> dict[str, Any]:
        """The fixed fields, and those of the others that say something."""
        record = {name: value for index, (name, value) in enumerate(vars(self).items()) if value or index < 10}
        return record | {
            "failures": [{k: v for k, v in vars(each).items() if v or k == "message"} for each in self.failures]
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        return from_json(cls, record)

    def validate(self) -> None:
        if self.verdict not in VERDICTS:
            raise Malformed(f"has verdict={self.verdict!r}, which is none of {', '.join(VERDICTS)}")
        counts = self.cases, self.failed, self.elements, self.unsupported
        if min(counts) < 0 or max(counts) >= 2**63:
            raise Malformed("has a count of cases or elements that is out of range")
        if self.error_curve and any(len(point) != 2 for point in self.error_curve):
            raise Malformed("has an error_curve that is not a list of [input, error] pairs")


def describe_failure(place: str, failure: Failure) -> str:
    verdict = failure.kind if failure.kind in VERDICTS else "fail"
    lines = [*failure.message.splitlines(), *[f"rerun: {failure.rerun}"] * bool(failure.rerun)]
    return "\n  ".join([f"{verdict.upper()} {failure.case} on {place}   [{failure.kind}]", *lines])


def worst(*verdicts: str) -> str:
    return min(verdicts, key=VERDICTS.index)


def merge(results: Iterable[Result]) -> list[Result]:
    """One result for each place, op, dtype and check."""
    merged: dict[tuple[str, ...], Result] = {}
    for result in results:
        if (key := result.key) not in merged:
            merged[key] = Result(*key)
        merged[key].absorb(result)
    return list(merged.values())


@dataclass
class Run:
    level: str = "standard"
    seed: int = 0
    profile: str = "default"
    places: dict[str, dict[str, Any]] = field(default_factory=dict)  # version, hardware, traits
    environment: dict[str, str] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    problems: list[dict[str, str]] = field(default_factory=list)  # "source" and "message" of failures outside any case
    shard: str = ""  # "K/N", if this is one part of a run

    @property
    def exit_status(self) -> int:
        verdicts = {result.verdict for result in self.results}
        if self.problems or verdicts & {*NONCONFORMING}:
            return 1
        if not any(result.cases for result in self.results):
            return 2
        return int("not_run" in verdicts)

    def validate(self) -> None:
        if not all({"source", "message"} <= problem.keys() for problem in self.problems):
            raise Malformed("has a problem without a source and a message")
        for name, place in self.places.items():
            for key in ("traits", "shards"):
                if type(words := place.get(key, [])) is not list or any(type(word) is not str for word in words):
                    raise Malformed(f"has {key}={words!r} for the place {name!r}, which is not a list of strings")

    def save(self, path: Path) -> None:
        save_record(path, FORMAT, vars(self) | {"results": [result.to_json() for result in self.results]})

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a results file, or the one in a results folder."""
        return load_record(path / FILE_NAME if path.is_dir() else path, FORMAT, cls, "results")
