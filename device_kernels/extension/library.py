"""Loading a library, after which its ops are ordinary ops. This is also the place that a library's file names."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from opconform.device_kernels.cuda.cache import CompileError, cached
from opconform.device_kernels.extension import abi
from opconform.device_kernels.extension.abi import LoadError
from opconform.device_kernels.extension.build import Source, build
from opconform.device_kernels.extension.declaration import Declaration, declare
from opconform.device_kernels.extension.kernels import Kernels, check_fit, infer
from opconform.device_kernels.extension.toolchain import chosen_target, runnable_targets
from opconform.harness.bounds import Allowed, Trial
from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import ALL, float_format, is_inexact, native
from opconform.harness.errors import Unavailable, UsageError, unknown
from opconform.harness.frontend.functions import function_of
from opconform.harness.keys import KernelKey
from opconform.harness.op import Op, all_ops, get_op, register_op
from opconform.harness.place import Place, get_place
from opconform.harness.selection import register_kernel

_ROUNDOFFS = 16  # as for a gradient whose algorithm is unknown
_first_contents: dict[Path, bytes] = {}


class Library:
    """The ops of one shared library, each as a function: `library.relu2(x)`."""

    def __init__(self, name: str, path: Path) -> None:
        self.__name__, self.__file__ = name, str(path)
        try:
            self._declared = _by_name(map(declare, abi.read_ops(_unloaded_alias(path))))
            ops = {op_name: _op_for(self, group) for op_name, group in self._declared.items()}
        except LoadError as error:
            raise LoadError(f"{name}: {error}") from None
        for op_name, op in ops.items():
            _register(op, self._declared[op_name])
        self.__all__ = sorted(ops)
        vars(self).update({op_name: function_of(op) for op_name, op in ops.items()})

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(str(unknown("op", name, vars(self).get("__all__", ()))))

    def __repr__(self) -> str:
        return f"<library {self.__name__}: {', '.join(self.__all__)}>"


def load(name: str, sources: Source | Sequence[Source], **options: Any) -> Library:
    """Build the sources, unless the cache has them built, and load the result. The options are those of `build`."""
    return Library(name, build(sources, **options))


def load_library(path: Source) -> Library:
    """Load a built library. An op that is new to opconform is registered, in place of any loaded earlier."""
    if not Path(path).is_file():
        raise LoadError(f"{path}: no such file")
    return Library(Path(path).name.removeprefix("lib").partition(".")[0], Path(path).resolve())


def place_of(library: Library, target: str | None = None) -> Place:
    """The place that runs this library's kernels and no others: by default its GPU kernels, if it has any."""
    return get_place(replace(_place(library, target), name=library.__file__))


def place(path: str) -> Place:
    try:
        return _place(load_library(path) if path.lower().endswith(".so") else load(Path(path).stem, path), None)
    except CompileError as error:
        raise UsageError(f"place {path!r}: {error}") from None


def _place(library: Library, target: str | None) -> Place:
    everything = [each for group in library._declared.values() for each in group]
    targets = sorted({each.target for each in everything})
    target = chosen_target(target) or targets[-1]
    if target not in targets:
        raise LoadError(f"{library.__name__} has kernels for {' and '.join(targets)}, and none for {target}")
    if target not in runnable_targets():
        advice = "; OPCONFORM_TARGET=cpu selects its CPU kernels" * ("cpu" in targets)
        raise Unavailable(f"{library.__name__} was built for {target}, and this machine has no such GPU{advice}")
    chosen = {each.name: each for each in everything if each.target == target}

    def kernel(role: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
        op = get_op(name)  # only now, because a test file may since have given the op a reference
        check_fit(chosen[name], op)
        return getattr(Kernels(chosen[name], op), role)(*args, **kwargs)

    on_gpu = target in ("cuda", "rocm")
    return Place(
        kernels={name: partial(kernel, "forward", name) for name in chosen},
        gradients={name: partial(kernel, "backward", name) for name, each in chosen.items() if each.native.backward},
        dtypes={name: each.dtypes for name, each in chosen.items()},
        libraries=dict.fromkeys(chosen, library.__name__),
        traits=["no_promotion"],  # the front end casts, so a kernel sees one dtype
        healthy=lambda: not on_gpu,  # a fault on a GPU fails every later call of that process
        forkable=not on_gpu,
        version=f"{library.__name__} for {target}",
    )


def _unloaded_alias(path: Path) -> Path:
    """The dynamic loader knows a library by its path, so one that was rebuilt is loaded from a copy."""
    content = path.read_bytes()
    digest = sha256(content).digest()
    if _first_contents.setdefault(path, digest) == digest:
        return path
    return cached("extension", ".so", [digest.hex()], lambda: content)


def _by_name(declarations: Iterable[Declaration]) -> dict[str, list[Declaration]]:
    """An op has one declaration for each target, the CPU's first."""
    groups: dict[str, list[Declaration]] = {}
    for each in sorted(declarations, key=lambda each: each.target):
        for other in (group := groups.setdefault(each.name, [])):
            if other.target == each.target:
                raise LoadError(f"{each.name} is declared twice for {each.target}")
            if (other.slots, other.outputs) != (each.slots, each.outputs):
                raise LoadError(f"{each.name} has one signature for {other.target} and another for {each.target}")
        group.append(each)
    if not groups:
        raise LoadError("it declares no op; add an OPCONFORM_OP")
    return groups


def _op_for(library: Library, group: list[Declaration]) -> Op:
    """An op that opconform already knows is copied under another name, so that its own kernels stay as they are."""
    declared, known = group[0], all_ops().get(group[0].name)
    dtypes = tuple(dtype for dtype in ALL if any(dtype in each.dtypes for each in group))
    if known and known.has_reference:
        check_fit(declared, known)
        shared = tuple(dtype for dtype in dtypes if dtype in known.dtypes)
        return replace(known, name=f"{library.__name__}.{known.name}", dtypes=shared)
    inferring = next((each for each in group if each.native.infer), declared)
    if not inferring.native.infer and not any(slot.is_tensor and not slot.is_optional for slot in declared.slots):
        raise LoadError(f"{declared.name} has no input for its outputs to be like, so it needs .infer(function)")

    def reference(*args: Any, **kwargs: Any) -> Any:
        call = Call.received(op, args, kwargs)
        return call.apply(Kernels(next(each for each in group if call.dtype() in each.dtypes), op).forward)

    def infer_specs(*args: Any, **kwargs: Any) -> Any:
        specs = infer(inferring, Call.received(op, args, kwargs).arguments)
        return specs[0] if len(specs) == 1 else specs

    reference.__signature__ = inspect.Signature([slot.parameter() for slot in declared.slots])  # type: ignore[attr-defined]
    reference.__doc__ = f"{declared.native.signature.decode()}, from {library.__name__}"
    fields: dict[str, Any] = dict(infer=infer_specs, computes_in=native, has_reference=False, outputs=declared.outputs)
    op = Op(declared.name, "custom", reference, dtypes, _near_given, **fields)
    return op


def _near_given(trial: Trial, *args: Any, **kwargs: Any) -> list[Allowed]:
    """With no algorithm to analyse, an output may be off by some roundoffs of its largest element."""

    def allowed(want: Any, spec: Any) -> Allowed:
        largest = np.abs(want[np.isfinite(want)]).astype(np.float64).max(initial=0)
        return Allowed(_ROUNDOFFS * float_format(spec.dtype).roundoff * largest, any_zero_sign=True)

    pairs = zip(trial.wants, as_tuple(trial.call.specs()), strict=True)
    return [allowed(want, spec) if is_inexact(spec.dtype) else Allowed() for want, spec in pairs]


def _register(op: Op, group: list[Declaration]) -> None:
    if not op.has_reference:
        register_op(op, replace=True)
    for declared in group:
        kernels = Kernels(declared, op)
        for dtype in declared.dtypes if declared.target != "rocm" else ():  # no built-in place has ROCm's memory
            register_kernel(op, KernelKey(dtype, declared.target), kernels.forward)
            if declared.native.backward:
                register_kernel(op, KernelKey(dtype, declared.target), kernels.backward, gradient=True)
