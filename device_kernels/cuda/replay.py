"""Notes the allocations and launches that a call makes, so that later calls make them with no planning between."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any, Protocol, TypeAlias
from weakref import ref

from opconform.device_kernels.cuda.device import MAX_PLANS, Device, Kernel
from opconform.device_kernels.engine import Buffer
from opconform.device_kernels.plan import is_array
from opconform.harness.dtypes import DType, Shape

Replay: TypeAlias = Callable[[tuple[Any, ...]], Any]

_MOST_RECORDINGS = 8  # for one plan, whose operands may differ in strides and alignment


class Replaying(Device, Protocol):
    selected: AbstractContextManager[Any]  # within which launches go to this device
    allocate: Callable[[Shape, DType], Buffer]


@dataclass
class Recording:
    made: list[Buffer] = field(default_factory=list)
    launches: list[tuple[Kernel, Any, Any, tuple[Any, ...]]] = field(default_factory=list)
    is_whole: bool = True  # False once the host or a library has seen data


class _Current(threading.local):
    recording: Recording | None = None


current = _Current()


def replayed(device: Replaying, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` takes operands alone, each an array, a list of arrays or unused, of the same shapes and dtypes."""
    seen: list[ref[Buffer]] = []
    recordings = 0
    first: Replay  # the newest, which passes on what it does not fit

    def record(operands: tuple[Any, ...]) -> Any:
        nonlocal first, recordings
        if (recordings := recordings + 1) > _MOST_RECORDINGS:
            return function(*operands)
        script = _Script(device, operands, otherwise=first)
        current.recording = recording = Recording()
        try:
            result = function(*script.operands)
        finally:
            current.recording = None
        body = script.body(recording, result)
        # An array from elsewhere is a constant if an earlier call was given the same one. Else CuPy has just made it.
        if body and not all(any(each() is array for each in seen) for array in script.strangers):
            seen.extend(map(ref, script.strangers))
        else:
            first = script.finish(body or [f"return {script.constant(function)}(*operands)"])
        return result

    first = record
    return lambda *operands: first(operands)


class _Script:
    """The source of a replay. It starts by passing on any call whose operands are laid out in another way."""

    def __init__(self, device: Replaying, operands: tuple[Any, ...], otherwise: Replay) -> None:
        self.device = device
        self.scope: dict[str, Any] = {"address": device.address, "otherwise": otherwise}
        self.arrays: list[Buffer] = []
        self.strangers: list[Buffer] = []
        self.operands, pattern = self._take(operands)
        self.head = [f"{pattern} = operands"]
        for number, x in enumerate(self.arrays):
            layout = f"a{number}.strides != {self.constant(x.strides)}"
            alignment = f"address(a{number}) % 16 != {self.constant(device.address(x) % 16)}"
            self.head.append(f"if {layout} or {alignment}: return otherwise(operands)")

    def constant(self, value: Any) -> str:
        self.scope[name := f"c{len(self.scope)}"] = value
        return name

    def body(self, recording: Recording, result: Any) -> list[str]:
        """Empty if the call cannot be replayed."""
        given, allocate = len(self.arrays), self.constant(self.device.allocate)
        self.arrays += recording.made
        results = [self._result(x) for x in (result if isinstance(result, tuple | list) else [result])]
        if not (recording.is_whole and all(results)):
            return []
        lines = [
            f"a{number} = {allocate}({self.constant(x.shape)}, {self.constant(x.dtype)})"
            for number, x in enumerate(recording.made, given)
        ]
        for kernel, grid, block, arguments in recording.launches:
            geometry, passed = f"{self.constant(grid)}, {self.constant(block)}", map(self._argument, arguments)
            lines.append(f"{self.constant(kernel)}({geometry}, {_tuple(list(passed))})")
        lines.append(f"return {_tuple(results) if isinstance(result, tuple | list) else results[0]}")
        return [f"with {self.constant(self.device.selected)}:", *(f"    {line}" for line in lines)]

    def finish(self, body: list[str]) -> Replay:
        exec(_compiled("\n    ".join(["def replay(operands):", *self.head, *body])), self.scope)
        replay: Replay = self.scope["replay"]
        return replay

    def _take(self, value: Any) -> tuple[Any, str]:
        """The value with a new view for each array, so that `x + x` has two operands; and a pattern that names them."""
        if isinstance(value, tuple | list):
            taken = list(map(self._take, value))
            return [each for each, _ in taken], f"[{', '.join(pattern for _, pattern in taken)}]"
        if not is_array(value):
            return value, "_"
        self.arrays.append(value.view())
        return self.arrays[-1], f"a{len(self.arrays) - 1}"

    def _holder(self, x: Buffer) -> int | None:
        """The number of the array that `x` is, or else of the only one that it can be a view of, from its start."""
        start = self.device.address(x)
        same = [number for number, each in enumerate(self.arrays) if each is x]
        holders = same or [number for number, each in enumerate(self.arrays) if start in self._addresses(each)]
        return holders[0] if len(holders) == 1 and self.device.address(self.arrays[holders[0]]) == start else None

    def _addresses(self, x: Buffer) -> range:
        reaches = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
        start, behind = self.device.address(x), sum(reach for reach in reaches if reach < 0)
        return range(start + behind, start + sum(reaches) - behind + x.itemsize) if x.size else range(0)

    def _argument(self, value: Any) -> str:
        """A kernel gets only an array's address, which its holder shares."""
        if is_array(value):
            if (number := self._holder(value)) is not None:
                return f"a{number}"
            self.strangers.append(value)
        return self.constant(value)

    def _result(self, x: Buffer) -> str:
        if (number := self._holder(x)) is None or x.dtype != (holder := self.arrays[number]).dtype:
            return ""
        if (x.shape, x.strides) == (holder.shape, holder.strides):
            return f"a{number}"
        if (x.shape, x.strides) == (holder.shape[::-1], holder.strides[::-1]):
            return f"a{number}.T"
        return f"{self.constant(self.device.view)}(a{number}, {self.constant(x.shape)}, {self.constant(x.strides)})"


def _tuple(items: Sequence[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


@lru_cache(MAX_PLANS)
def _compiled(source: str) -> CodeType:
    return compile(source, "<replay>", "exec")
