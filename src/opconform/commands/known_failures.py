"""`opconform known-failures`: write a run's failures into a known-failures file."""

from argparse import Namespace
from pathlib import Path

from opconform.harness.errors import UsageError
from opconform.harness.known import FORMAT, KnownFailures, entries_for
from opconform.harness.results import Run
from opconform.harness.storage import write_atomically


def main(arguments: Namespace) -> int:
    run, path = Run.load(Path(arguments.results)), Path(arguments.file)
    known = KnownFailures(path) if path.exists() else None
    for result in run.results:
        for failure in result.failures:
            failure.known = ""  # in some other file, perhaps
        if known:
            known.excuse(result)
    entries = list(entries_for(run))
    before, removed = path.read_bytes() if known else f"format = {FORMAT}\n".encode(), 0  # kept as the user wrote it
    if known and arguments.prune:
        before, removed = known.pruned(run)
    try:
        write_atomically(path, before + "".join(f"\n{entry}" for entry in entries).encode())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    print(f"{path}: {len(entries)} entries added" + f", {removed} removed" * arguments.prune)
    return 0
