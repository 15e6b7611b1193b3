"""What the reports cost for 6 places and 180 ops, as the number of failures grows. The results are synthetic."""

import random
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from opconform.harness.results import CHECKS, KINDS, SHORT_DTYPES, Failure, Result, Run

PLACES, OPS, DTYPES_PER_OP = 6, 180, 11


def synthetic_run(place: str, failures: int) -> Run:
    rng = random.Random(place)
    results = [
        Result(place, f"op{op}", dtype, check, "pass", rng.randrange(300), 0, 10**6, family=f"family{op % 19}")
        for op in range(OPS)
        for dtype in list(SHORT_DTYPES)[-DTYPES_PER_OP:]
        for check in CHECKS[1:]
    ]
    for result in results:
        result.kernel, result.library = "native", "library"
        if "int" not in result.dtype:
            result.max_ulp, result.bound_share = 3 * rng.random(), rng.random()
        if "float" in result.dtype and result.check == "layout" and int(result.op[2:]) < 40:
            result.error_curve = [[(x - 24) ** 9 * rng.random(), rng.random()] for x in range(48)]
    for number, result in enumerate(rng.choices(results[: len(results) // 2], k=failures)):
        case, values = f"{result.op}/{result.dtype}/{result.check}/x={number}", [rng.random() for _ in range(30)]
        message = f"1 of 64 elements are wrong\n  x = {values[0]}\n  got {values[1]}, want {values[2]}"
        rerun, script = f"opconform run --place {place} --case {case}", f"x = {values}"
        result.failures.append(Failure(case, rng.choice(KINDS[2:]), message, rerun, script))
        result.verdict, result.failed = "fail", result.failed + 1
    return Run(places={place: {"version": "1"}}, results=results)


def seconds_to_open(page_file: Path) -> float:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.perf_counter()
        page.goto(page_file.as_uri())
        page.evaluate("new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)))")
        return time.perf_counter() - began


def main() -> None:
    print("failures  build s  CPU s  HTML MB  open s")
    for failures in (0, 6_000, 60_000):
        with TemporaryDirectory() as name:
            files = [Path(name, f"{index}.json") for index in range(PLACES)]
            for file in files:
                synthetic_run(f"place{file.stem}", failures // PLACES).save(file)
            began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command = [sys.executable, "-m", "opconform", "report", *map(str, files), "--out", name]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            wall, cpu = time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
            page = Path(name, "report.html")
            print(f"{failures:8} {wall:8.1f} {cpu:6.1f} {page.stat().st_size / 1e6:8.1f} {seconds_to_open(page):7.1f}")


if __name__ == "__main__":
    main()
