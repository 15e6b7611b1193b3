"""The exceptions that the harness gives a meaning to."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from os.path import basename
from traceback import walk_tb
from types import FrameType


class UsageError(ValueError):
    """The request cannot be carried out as given. The command line prints it and exits 2."""


class Unavailable(UsageError):
    """A place cannot run on this machine. The message says why, and what to install."""


class Unsupported(NotImplementedError):
    """A place has no kernel for this call."""


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    typed, names = name.lower(), sorted(known, key=len)
    abbreviated = [each for each in names if each.startswith(typed[:3]) and _is_subsequence(typed, each)]
    nearest = get_close_matches(typed, names, n=1, cutoff=0.8) or abbreviated or get_close_matches(typed, names, 1, 0)
    return UsageError(f"unknown {what} {name!r}" + (f"; the nearest is {nearest[0]!r}" if nearest else ""))


def _is_subsequence(part: str, whole: str) -> bool:
    letters = iter(whole)
    return all(letter in letters for letter in part)


def describe_exception(error: BaseException) -> str:
    """With the innermost line of the user's own code, if the exception passed through any."""
    lines = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__) if _is_users(frame)]
    where = f" at {basename(lines[-1][0])}:{lines[-1][1]}" if lines else ""
    return f"{type(error).__name__}{where}: {error}"


def _is_users(frame: FrameType) -> bool:
    package, file = frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_filename
    is_library = package == "opconform" or package in sys.stdlib_module_names or "-packages/" in file
    return not is_library and not file.startswith("<")


class Nonconforming(AssertionError):
    """A kernel did something wrong. `kind` is one of `results.KINDS`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
