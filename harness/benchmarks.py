"""The record of a benchmark, its file, and the figures that sum it up. docs/reports.md describes the format."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Self

from opconform.harness.records import Malformed, load_record, save_record

FORMAT = 1
FILE_NAME = "benchmarks.json"


@dataclass
class Timing:
    """One workload, on each place that can run it."""

    op: str
    family: str
    dtype: str
    layout: str
    elements: int
    bytes_moved: int  # the least that one call must read and write
    seconds: dict[str, float]  # of one call, by place

    def validate(self) -> None:
        if not all(1e-15 < each < 1e15 for each in self.seconds.values()):
            raise Malformed(f"has seconds={self.seconds}, which must be positive times")
        if not all(0 <= each < 2**63 for each in (self.elements, self.bytes_moved)):
            raise Malformed(f"has elements={self.elements} and bytes_moved={self.bytes_moved}, which must be counts")


@dataclass
class Benchmarks:
    places: list[str]  # the first is the subject, which is compared with the fastest of the others
    timings: list[Timing] = field(default_factory=list)
    copy_bandwidth: dict[str, float] = field(default_factory=dict)  # bytes read and written per second, by place
    versions: dict[str, str] = field(default_factory=dict)  # by place
    hardware: str = ""

    def validate(self) -> None:
        if not self.places:
            raise Malformed("names no place")
        if not all(each >= 1 for each in self.copy_bandwidth.values()):
            raise Malformed(f"has copy_bandwidth={self.copy_bandwidth}, which must be bytes per second")

    @property
    def subject(self) -> str:
        return self.places[0]

    @property
    def compared(self) -> list[Timing]:
        return list(filter(self.speedup, self.timings))

    def rival(self, timing: Timing) -> str | None:
        """The fastest of the other places."""
        others = [place for place in self.places[1:] if place in timing.seconds]
        return min(others, key=timing.seconds.__getitem__, default=None)

    def speedup(self, timing: Timing) -> float | None:
        """Above 1 where the subject is faster. None unless both it and another place ran the workload."""
        rival = self.rival(timing)
        if rival is None or self.subject not in timing.seconds:
            return None
        return timing.seconds[rival] / timing.seconds[self.subject]

    def mean_speedup(self, timings: Iterable[Timing] | None = None) -> float | None:
        """The geometric mean, over all workloads by default."""
        speedups = list(filter(None, map(self.speedup, self.timings if timings is None else timings)))
        return geometric_mean(speedups) if speedups else None

    def mean_speedup_by(self, attribute: str) -> dict[Any, float]:
        """The geometric mean for each value of a field of Timing, such as "elements" or "family"."""
        groups = defaultdict(list)
        for timing in self.timings:
            groups[getattr(timing, attribute)].append(timing)
        return {key: mean for key in sorted(groups) if (mean := self.mean_speedup(groups[key]))}

    def worst_cases(self, count: int = 10, min_elements: int = 0) -> list[Timing]:
        large = [timing for timing in self.compared if timing.elements >= min_elements]
        return sorted(large, key=lambda timing: self.speedup(timing) or 0)[:count]

    def bandwidth_share(self, timing: Timing, place: str | None = None) -> float | None:
        """The rate at which a place, by default the subject, moved the bytes, as a share of its rate of copying."""
        place = place or self.subject
        if place not in timing.seconds or place not in self.copy_bandwidth:
            return None
        return timing.bytes_moved / timing.seconds[place] / self.copy_bandwidth[place]

    def bandwidth_share_by_family(self) -> dict[str, float]:
        """The subject's geometric mean at each family's largest size, where caches help least."""
        sizes: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for timing in self.timings:
            if share := self.bandwidth_share(timing):
                sizes[timing.family][timing.elements].append(share)
        return {family: geometric_mean(shares[max(shares)]) for family, shares in sorted(sizes.items())}

    def save(self, path: Path) -> None:
        save_record(path, FORMAT, asdict(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a benchmarks file, or the one in a results folder."""
        return load_record(path / FILE_NAME if path.is_dir() else path, FORMAT, cls, "timings")
