"""The command line."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from opconform.harness import VERSION
from opconform.harness.errors import UsageError
from opconform.harness.settings import OPTIONS

EXIT_STATUS = "exit status: 0 all conforms, 1 something does not, 2 bad usage or nothing ran"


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

    known = command("known-failures", "add a run's failures to a known-failures file")
    known.add_argument("results", metavar="RESULTS", help="a results.json, or its folder")
    known.add_argument("file", metavar="FILE", help="the TOML file to write or add to")

    command("ops", "list the ops and their dtypes").add_argument("--json", action="store_true", help="print JSON")
    command("places", "list the places, and say why any is not available")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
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
