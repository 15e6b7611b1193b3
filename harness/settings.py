"""What a run was asked to do. The command line and pytest share these options."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

Item = TypeVar("Item")

LEVELS = ("quick", "standard", "exhaustive")
PROFILES = ("ieee", "default", "fast")


@dataclass(frozen=True)
class Settings:
    places: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    case: str = ""
    level: str = "standard"
    seed: int = 0
    profile: str = "default"
    case_timeout: float = 30.0
    known_failures: str = ""
    shard: str = ""
    resume: bool = False
    out: str = ""

    def selects(self, op: str, dtype: str) -> bool:
        pair = f"{op}/{dtype}/"
        in_case = pair.startswith(self.case) or self.case.startswith(pair)
        return in_case and op in (self.ops or (op,)) and dtype in (self.dtypes or (dtype,))


current = Settings()  # the pytest plugin replaces it

OPTIONS: dict[str, dict[str, Any]] = {
    "--place": dict(dest="places", action="append", metavar="P", help="a place to check (default: cpu, and a GPU)"),
    "--op": dict(dest="ops", action="append", metavar="NAME", help="an op to check (default: all)"),
    "--dtype": dict(dest="dtypes", action="append", metavar="D", help="a dtype to check (default: all)"),
    "--case": dict(dest="case", metavar="ID", help="a case id, or any prefix of one"),
    "--level": dict(dest="level", type=str.lower, choices=LEVELS, help="how much to check (default: standard)"),
    "--seed": dict(dest="seed", type=int, metavar="N", help="the seed of all data (default: 0)"),
    "--profile": dict(dest="profile", type=str.lower, choices=PROFILES, help="the precision profile"),
    "--case-timeout": dict(dest="case_timeout", type=float, metavar="S", help="seconds for one case (default: 30)"),
    "--known-failures": dict(dest="known_failures", metavar="FILE", help="a TOML file of failures to expect"),
    "--shard": dict(dest="shard", metavar="K/N", help="run the Kth of N equal parts, counting from 1"),
    "--resume": dict(dest="resume", action="store_true", help="continue the interrupted run in --out"),
    "--out": dict(dest="out", metavar="DIR", help="the folder for results.json and the reports"),
}


def by_prefix(items: Iterable[Item], prefix: str, name: Callable[[Item], str] = str) -> list[Item]:
    """Whole segments are preferred, so that the prefix `exp` does not also select expm1."""
    matches = [item for item in items if name(item).startswith(prefix)]
    return [item for item in matches if f"{name(item)}/".startswith(f"{prefix}/")] or matches
