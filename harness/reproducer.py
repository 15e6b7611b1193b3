"""A failure as a standalone script."""

from typing import Any


def literal(value: Any) -> str:
    return repr(value)
