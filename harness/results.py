"""The record of a run, and its file. docs/reports.md describes the format."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from opconform.harness.errors import UsageError
from opconform.harness.storage import write_atomically

FORMAT = 1
CHECKS = ("output", "broadcast", "errors", "attrs", "layout", "memory", "grad", "fuzz")
# Both run from the worst to the mildest.
VERDICTS = ("crash", "timeout", "fail", "not_run", "known", "pass", "unsupported")
KINDS = (
    *("crash", "timeout", "memory", "wrong-value", "exception", "shape", "dtype", "gradient"),
    *("special-value", "missing-error", "contract", "accuracy", "signed-zero"),
)
NONCONFORMING = VERDICTS[:3]


@dataclass
class Failure:
    case: str
    kind: str
    message: str
    rerun: str = ""
    script: str = ""  # a standalone reproducer
    known: str = ""  # the reason given in the known-failures file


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
        self.verdict = worst(self.verdict, other.verdict)
        self.cases += other.cases
        self.failed += other.failed
        self.elements += other.elements
        self.unsupported += other.unsupported
        self.failures += other.failures
        self.max_ulp = max(self.max_ulp, other.max_ulp)
        self.bound_share = max(self.bound_share, other.bound_share)
        self.tolerances += [each for each in other.tolerances if each not in self.tolerances]
        for name in ("family", "kernel", "library", "reason", "error_curve"):
            setattr(self, name, getattr(self, name) or getattr(other, name))

    def to_json(self) -> dict[str, Any]:
        """The fixed fields, and those of the others that say something."""
        record = {name: value for index, (name, value) in enumerate(vars(self).items()) if value or index < 10}
        return record | {
            "failures": [{k: v for k, v in vars(each).items() if v or k == "message"} for each in self.failures]
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        failures = [Failure(**_known_fields(Failure, each)) for each in record.get("failures", ())]
        result = cls(**_known_fields(cls, record) | {"failures": failures})
        if result.verdict not in VERDICTS:
            raise ValueError(f"unknown verdict {result.verdict!r}")
        return result


def describe_failure(result: Result, failure: Failure) -> str:
    verdict = failure.kind if failure.kind in VERDICTS else "fail"
    lines = [*failure.message.splitlines(), *[f"rerun: {failure.rerun}"] * bool(failure.rerun)]
    return "\n  ".join([f"{verdict.upper()} {failure.case} on {result.place}   [{failure.kind}]", *lines])


def worst(*verdicts: str) -> str:
    return min(verdicts, key=VERDICTS.index)


def merge(results: Iterable[Result]) -> list[Result]:
    """One result for each place, op, dtype and check."""
    merged: dict[tuple[str, ...], Result] = {}
    for result in results:
        if result.key not in merged:
            merged[result.key] = Result(*result.key)
        merged[result.key].absorb(result)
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

    @property
    def exit_status(self) -> int:
        verdicts = {result.verdict for result in self.results}
        if self.problems or verdicts & {*NONCONFORMING}:
            return 1
        if not any(result.cases for result in self.results):
            return 2
        return int("not_run" in verdicts)

    def save(self, path: Path) -> None:
        record = {"format": FORMAT, **vars(self), "results": [result.to_json() for result in self.results]}
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(record, allow_nan=False).encode())

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a results file, or the one in a results folder."""
        path = path / "results.json" if path.is_dir() else path
        try:
            record = json.loads(path.read_bytes())
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except ValueError as error:
            raise UsageError(f"{path} is truncated or is not JSON: {error}") from None
        if not isinstance(record, dict) or type(record.get("format")) is not int or "results" not in record:
            raise UsageError(f"{path} is not an opconform results file: it has no format number and results")
        if record["format"] > FORMAT:
            raise UsageError(
                f"{path} has format {record['format']}, and this release reads {FORMAT}: upgrade opconform"
            )
        try:
            return cls(
                **_known_fields(cls, record) | {"results": [Result.from_json(each) for each in record["results"]]}
            )
        except (TypeError, ValueError, AttributeError) as error:
            raise UsageError(f"{path} holds a malformed result: {error}") from None


def _known_fields(record_type: Any, record: dict[str, Any]) -> dict[str, Any]:
    """A later release may add fields."""
    return {each.name: record[each.name] for each in fields(record_type) if each.name in record}
