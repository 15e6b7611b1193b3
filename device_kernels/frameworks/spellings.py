"""The catalogue's attributes in the forms that frameworks take. Scripts quote these, so each stands alone."""

from itertools import accumulate
from typing import Any

from opconform.harness.errors import Unsupported


def require(is_offered: Any, what: str) -> bool:
    # For an expression: require(dilation == 1, "dilation") and pool(x)
    return bool(is_offered or refuse(what))


def pair(value: Any) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else value


def sides(padding: Any, size: Any, kernel: Any, stride: Any, dilation: Any = 1) -> list[tuple[int, int]]:
    """Any spelling of a window's padding, as (before, after) for the height and the width."""
    if padding == "SAME":
        axes = zip(size, pair(kernel), pair(stride), pair(dilation), strict=True)
        totals = [max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
        return [(total // 2, total - total // 2) for total in totals]
    return fixed_sides(padding)


def fixed_sides(padding: Any) -> list[tuple[int, int]]:
    """A padding that does not depend on the input's size."""
    padding = pair(0 if padding == "VALID" else padding)
    return [padding[:2], padding[2:]] if len(padding) == 4 else [(each, each) for each in padding]


def slices(rank: int, axes: Any, starts: Any, ends: Any, steps: Any) -> tuple[slice, ...]:
    index = [slice(None)] * rank
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        require(index[axis] == slice(None), "two slices of one axis")
        index[axis] = slice(start, end, step)
    return tuple(index)


def refuse(what: str) -> Any:
    raise Unsupported(f"the framework does not offer {what}")


def image_axes(layout: str) -> slice:
    """Where the height and width are in a shape."""
    return slice(2, 4) if layout == "NCHW" else slice(1, 3)


def only_axis(x: Any, axis: int | None) -> int:
    require(axis is not None or x.ndim == 1, "axis=None")
    return axis or 0


def given(**keywords: Any) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}


def cuts(sections: Any, length: int) -> Any:
    """Where to split, from the sizes of the parts."""
    if isinstance(sections, int):
        return sections
    require(sum(sections) == length and min(sections) >= 0, "a check of the sizes")
    return list(accumulate(sections[:-1]))
