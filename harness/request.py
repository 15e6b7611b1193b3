"""Checking what a run was asked to do, before any of it starts."""

import re
from dataclasses import replace

from opconform.harness.dtypes import BY_NAME, NAME, as_dtype
from opconform.harness.errors import UsageError, unknown
from opconform.harness.op import all_ops
from opconform.harness.place import get_place
from opconform.harness.results import SHORT_DTYPES
from opconform.harness.settings import Settings, by_prefix


def validated(settings: Settings, *, runs_here: bool = True) -> Settings:
    """The settings in their canonical spelling. Ops are checked later, once the tests have declared their own."""
    if not settings.case_timeout > 0:
        raise UsageError(f"--case-timeout {settings.case_timeout} must be positive")
    if settings.shard and not (
        (parts := re.fullmatch(r"(\d+)/(\d+)", settings.shard)) and 1 <= int(parts[1]) <= int(parts[2])
    ):
        raise UsageError(f"--shard {settings.shard} must be K/N, with K from 1 to N")
    if settings.resume and not settings.out:
        raise UsageError("--resume needs --out, the folder of the interrupted run")
    for place in settings.places if runs_here else ():
        get_place(place)
    spelt_out = {short: name for name, short in SHORT_DTYPES.items()}
    dtypes = [NAME[as_dtype(spelt_out.get(name.lower(), name))] for name in _listed(settings.dtypes)]
    ops = [
        name if name in all_ops() or name.lower() not in all_ops() else name.lower() for name in _listed(settings.ops)
    ]
    case, (op, _, rest) = settings.case, settings.case.partition("/")
    if case in all_ops():
        case += "/"
    if rest and not by_prefix(BY_NAME, dtype := rest.partition("/")[0]):
        raise unknown("dtype", dtype, BY_NAME)
    if "/" in case and not ops:
        ops = [op]
    return replace(settings, places=_unique(settings.places), ops=_unique(ops), dtypes=_unique(dtypes), case=case)


def _listed(values: tuple[str, ...]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",")]


def _unique(values: list[str] | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))
