"""The command line."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from opconform.harness import VERSION
from opconform.harness.errors import UsageError
from opconform.harness.settings import OPTIONS

EXIT_STATUS = "exit status: 0 all conforms, 1 something does not, 2 bad usage or nothing ran"
# Workers share the cores, so a library's idle threads must not spin on them. Libraries read these as they load.
_IDLE_THREADS_SLEEP = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="opconform", description="Check operator kernels.", epilog=EXIT_STATUS)
    top.add_argument("--version", action="version", version=f"opconform {VERSION}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *shared: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for flag in shared:
            added.add_argument(flag, **OPTIONS[flag])
        return added

    run = command("run", "check ops on places", *OPTIONS)
    run.add_argument("paths", nargs="*", metavar="PATH", help="your own OpTest files (default: the built-in suites)")
    run.add_argument("-n", dest="workers", type=int, metavar="WORKERS", help="processes (default: one for each core)")
    run.add_argument("--tx", dest="hosts", action="append", metavar="ssh=HOST", help="run on this host; repeatable")

    report = command("report", "build the reports from results files, with the places side by side")
    report.add_argument("results", nargs="+", metavar="RESULTS", help="a results.json, or its folder")
    report.add_argument("--out", metavar="DIR", help="the folder for the reports and the merged results.json")

    diff = command("diff", "list what changed between two runs, and exit 1 on a regression")
    diff.add_argument("old", metavar="OLD", help="a results.json, or its folder")
    diff.add_argument("new", metavar="NEW", help="the one to compare with it")
    diff.add_argument("--markdown", action="store_true", help="print Markdown, for a CI job's summary")

    known = command("known-failures", "add a run's failures to a known-failures file")
    known.add_argument("results", metavar="RESULTS", help="a results.json, or its folder")
    known.add_argument("file", metavar="FILE", help="the TOML file to write or add to")
    known.add_argument("--prune", action="store_true", help="also remove the entries that the run found fixed")

    audit = command(
        "audit", "plant faults in correct kernels, and list those that the tests miss", "--op", "--dtype", "--seed"
    )
    audit.add_argument("paths", nargs="*", metavar="PATH", help="your own OpTest files (default: the built-in suites)")
    audit.add_argument("-n", dest="workers", type=int, metavar="WORKERS", help="processes (default: one for each core)")

    new = command("new", "write a working reference and test class for your own op")
    new.add_argument("op", metavar="OP", help="its name")
    new.add_argument("--dir", default=".", help="the folder to write to (default: this one)")

    bench = command(
        "bench", "time places side by side; the first is compared with the fastest other", "--op", "--dtype", "--out"
    )
    bench.add_argument("--place", dest="places", action="append", metavar="P", help="default: cpu, numpy and torch:cpu")
    bench.add_argument(
        "--size",
        dest="sizes",
        action="append",
        type=float,
        metavar="N",
        help="elements (default: 1e2, 1e4, 1e6 and 1.6e7)",
    )

    ops = command("ops", "list the ops and their dtypes")
    ops.add_argument("names", nargs="*", metavar="NAME", help="show these ops, with their signatures")
    ops.add_argument("--json", action="store_true", help="print JSON")
    command("places", "list the places, and say why any is not available")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if arguments.command in ("run", "audit"):
        os.environ.update(_IDLE_THREADS_SLEEP | os.environ)
    for stop in (signal.SIGINT, signal.SIGTERM):  # a cancelled CI job keeps its results too
        signal.signal(stop, signal.default_int_handler)
    try:
        return int(import_module(f"opconform.commands.{arguments.command.replace('-', '_')}").main(arguments))
    except UsageError as error:
        print(f"opconform: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("opconform: interrupted", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails again as it flushes at exit
        return 1
