"""Outputs that a kernel fills: they start poisoned, between guard bands."""

from collections.abc import Callable
from typing import Any, TypeVar

from opconform.harness.dtypes import Array
from opconform.harness.errors import Nonconforming
from opconform.harness.memory import POISONS, poisoned
from opconform.harness.shapes import Spec

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

GUARD_BYTES = 256


def writes_out(kernel: Kernel) -> Kernel:
    """Mark a kernel that writes into `out=` (an array, or a tuple of them): it gets poison and guard bands."""
    kernel.writes_out = True  # type: ignore[attr-defined]
    return kernel


def run_guarded(run: Callable[[Any], Any], specs: Any, place: Any) -> Any:
    """Have `run(out)` fill outputs of these specs on the place. Raises if it overruns one or leaves a gap."""
    several = isinstance(specs, tuple)
    listed = specs if several else (specs,)
    names = [f"out{index}" if several else "out" for index in range(len(listed))]
    suspects: list[Any] = []
    results = []
    for poison in POISONS:
        buffers, outputs = zip(*(_output(spec, poison, place) for spec in listed), strict=True) if listed else ((), ())
        results.append(outputs if several else outputs[0])
        run(results[-1])
        place.synchronize()
        found = [_untouched(*each, poison) for each in zip(map(place.to_host, buffers), listed, names, strict=True)]
        # A right result can look like one poison, but not like both.
        suspects = [now & before for now, before in zip(found, suspects, strict=True)] if suspects else found
        if not any(mask.any() for mask in suspects):
            return results[0]  # a kernel that adds to its output leaves the first poison there, as a NaN
    name, mask = next((name, mask) for name, mask in zip(names, suspects, strict=True) if mask.any())
    raise Nonconforming(
        "memory", f"{mask.sum()} of {mask.size} elements were not written; the first is {name}[{mask.argmax()}]"
    )


def _output(spec: Spec, poison: int, place: Any) -> tuple[Any, Any]:
    """A buffer on the place, and the output within it. An array that cannot be sliced has no room for guard bands."""
    guard = GUARD_BYTES // spec.dtype.itemsize
    buffer = place.to_device(poisoned((spec.size + 2 * guard,), spec.dtype, poison))
    if hasattr(buffer, "__getitem__") and hasattr(buffer, "reshape"):
        return buffer, buffer[guard:-guard].reshape(spec.shape)
    return (bare := place.to_device(poisoned(spec.shape, spec.dtype, poison))), bare


def _untouched(buffer: Array, spec: Spec, name: str, poison: int) -> Array:
    """A mask of the output's elements that still hold the poison. Raises if the guard bands do not."""
    guard, word = (buffer.size - spec.size) // 2, min(buffer.itemsize, 8)
    words = buffer.reshape(-1).view(f"u{word}").reshape(buffer.size, buffer.itemsize // word)
    intact = (words == poisoned((), words.dtype, poison)).all(axis=1)
    inside = slice(guard, guard + spec.size)
    if not (intact[:guard].all() and intact[inside.stop :].all()):
        intact[inside] = True
        position = intact.argmin() - guard
        raise Nonconforming("memory", f"wrote out of bounds: {name}[{position}] of {spec.size} elements")
    return intact[inside]  # type: ignore[no-any-return]
