"""Wording that the reports share, and making a user's text safe to show."""

import re
from collections.abc import Mapping, Sequence

VERDICT_WORDS = {
    "pass": "pass",
    "known": "known",
    "fail": "fail",
    "crash": "crash",
    "timeout": "timeout",
    "not_run": "not run",
    "unsupported": "unsupported",
}
KIND_MEANINGS = {
    "crash": "the process died",
    "timeout": "the kernel did not return in time",
    "memory": "an input was changed, or an output is stale, aliased or written out of bounds",
    "wrong-value": "a result is far from the right one",
    "exception": "valid input was refused",
    "shape": "an output has the wrong shape",
    "dtype": "an output has the wrong dtype",
    "gradient": "a gradient is wrong",
    "special-value": "a NaN or an infinity is missing, or appears where it should not",
    "missing-error": "invalid input was accepted",
    "contract": "a rule of the front end is broken",
    "accuracy": "a result is close, but outside the error bound",
    "signed-zero": "a zero has the wrong sign",
}

# Controls but for tab and newline, marks that reorder or break a line, and code points that XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """The text, with each character that would act rather than show spelt as its escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 200) -> str:
    return _clipped(" ".join(printable(text).split()), limit)


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def excerpt(text: str, lines: int = 14, width: int = 400) -> str:
    """The start and the end of a long text: a traceback says most at its end."""
    kept = [_clipped(line, width) for line in printable(text).split("\n")]
    if len(kept) > lines + 1:
        kept[lines // 2 : -lines // 2] = [f"... {len(kept) - lines} more lines ..."]
    return "\n".join(kept)


def _clipped(line: str, limit: int) -> str:
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(words: Sequence[str], limit: int) -> str:
    return ", ".join(words[:limit]) + (f" and {len(words) - limit:,} more" if len(words) > limit else "")


def tallied(verdicts: Mapping[str, int]) -> str:
    return ", ".join(f"{verdicts[name]:,} {word}" for name, word in VERDICT_WORDS.items() if verdicts.get(name))


def percent(part: int, whole: int) -> str:
    """Rounded down, so that only everything is 100%."""
    return f"{part * 1000 // max(whole, 1) / 10:g}%"


def duration(seconds: float) -> str:
    scale, unit = next((each for each in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= each[0]), (1e-9, "ns"))
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"
