"""Time to a verdict, as whole processes on the same cores: beside PyTorch's OpInfo, and on our own kernels."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from opinfo import OPS

OPCONFORM = [sys.executable, "-m", "opconform"]
CORES = len(os.sched_getaffinity(0))


def timed(*commands: list[str], repeats: int = 2) -> tuple[float, list[str]]:
    """The best wall time of running the commands side by side, and what they printed."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        processes = [subprocess.Popen(each, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for each in commands]
        printed = [process.communicate()[0].decode() for process in processes]
        times.append(time.perf_counter() - start)
        assert all(process.returncode in (0, 1) for process in processes), commands
    return min(times), printed


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OPCONFORM_CACHE"] = f"{scratch}/cache"
        run = [*OPCONFORM, "run", "--out", scratch]

        def calls() -> int:
            return sum(row["cases"] for row in json.loads(Path(scratch, "results.json").read_text())["results"])

        ours, _ = timed([*run, "--place", "torch:cpu", "--op", ",".join(OPS)])
        print(f"20 ops on torch:cpu: {ours:.1f} s, {calls():,} calls")
        for shares in sorted({1, CORES}):
            peer = [sys.executable, str(Path(__file__).with_name("opinfo.py"))]
            theirs, counts = timed(*([*peer, str(share), str(shares)] for share in range(shares)))
            made = sum(map(int, counts))
            print(f"  OpInfo in {shares} processes: {theirs:.1f} s, {made:,} calls; we take {ours / theirs:.2f} of it")
        for state in ("cold", "warm"):
            seconds, _ = timed([*run, "--place", "cpu"], repeats=1)
            print(f"the catalogue on cpu, {state}: {seconds:.1f} s, {calls():,} calls")
        print(f"--op exp, warm: {timed([*run, '--place', 'cpu', '--op', 'exp'])[0]:.2f} s")
        print(f"--help: {timed([*OPCONFORM, '--help'])[0]:.2f} s")


if __name__ == "__main__":
    main()
