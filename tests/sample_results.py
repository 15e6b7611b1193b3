"""Small runs for the tests of the reports."""

from pathlib import Path

from opconform.harness.benchmarks import Benchmarks, Timing
from opconform.harness.results import Failure, Result, Run

FORMAT_1 = Path(__file__).parent / "fixtures" / "results-format-1.json"
HOSTILE = (
    "</script><img src=x onerror=alert(1)> **b** `c` ``` [l](http://x) |&amp; ]]> [red] \x1b[2J\x00\ud800\u202e é中"
)
HOSTILE_SHOWN = HOSTILE.replace("\x1b[2J\x00\ud800\u202e", r"\x1b[2J\x00\ud800\u202e")


def result(op="exp", verdict="pass", *, place="dev", dtype="float32", check="output", kind=None, failing=(0,), **more):
    failures = []
    if verdict in ("fail", "crash", "timeout", "known"):
        kind = kind or {"fail": "wrong-value", "known": "accuracy"}.get(verdict, verdict)
        for number in failing:
            case = f"{op}/{dtype}/{check}/x={number}"
            message = f"1 of 4 elements are wrong\n  x = {number}\n  got 1.0, want 2.0 (exact)"
            reason = "a slow unit" * (verdict == "known")
            failures.append(Failure(case, kind, message, f"opconform run --case {case}", f"print({number})\n", reason))
    cases = 0 if verdict in ("unsupported", "not_run") else max(10, len(failures))
    fields = {"cases": cases, "failed": len(failures), "failures": failures, "family": "elementary"} | more
    return Result(place, op, dtype, check, verdict, **fields)


def run_of(*results, version="1", hardware="", traits=(), **more):
    facts = {"version": version, "hardware": hardware, "traits": list(traits)}
    return Run(places={each.place: dict(facts) for each in results}, results=list(results), **more)


def hostile_run():
    """The same awkward text in every field that a user or a framework can fill."""
    text = HOSTILE
    failures = [Failure(text, text, text, text, text), Failure(text, "accuracy", text, known=text)]
    named = dict.fromkeys(("place", "dtype", "check", "family", "kernel", "library", "reason"), text)
    results = [
        result(text, "fail", failures=failures, tolerances=[text], **named),
        result(reason=text, verdict="unsupported"),
    ]
    problems = [{"source": text, "message": text}]
    return run_of(*results, version=text, hardware=text, traits=[text], environment={text: text}, problems=problems)


def benchmarks():
    timings = [
        Timing("add", "arithmetic", "float32", "dense", 100, 1200, {"cpu": 1e-6, "a": 8e-6, "b": 9e-6}),
        Timing("add", "arithmetic", "float32", "dense", 10**6, 12 * 10**6, {"cpu": 2e-3, "a": 4e-3, "b": 1e-3}),
        Timing("exp", "elementary", "float32", "strided", 10**6, 8 * 10**6, {"cpu": 1e-3, "a": 2e-3}),
        Timing("erf", "elementary", "float32", "dense", 100, 800, {"cpu": 1e-6}),
    ]
    return Benchmarks(["cpu", "a", "b"], timings, {"cpu": 1e10}, {"a": "2.0"}, "two cores")
