"""The exceptions that the harness gives a meaning to."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """The request cannot be carried out as given. The command line prints it and exits 2."""


class Unavailable(UsageError):
    """A place cannot run on this machine. The message says why, and what to install."""


class Unsupported(NotImplementedError):
    """A place has no kernel for this call."""


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    nearest = get_close_matches(name.lower(), list(known), n=1, cutoff=0)
    return UsageError(f"unknown {what} {name!r}" + (f"; the nearest is {nearest[0]!r}" if nearest else ""))


class Nonconforming(AssertionError):
    """A kernel did something wrong. `kind` is one of `results.KINDS`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
