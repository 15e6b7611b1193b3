"""A log of the tests that have finished, from which `--resume` continues a run however it was stopped."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from opconform.harness.errors import UsageError
from opconform.harness.settings import Settings


class ProgressLog:
    def __init__(self, settings: Settings) -> None:
        self.path, self.resume = Path(settings.out, "progress.jsonl"), settings.resume
        same_cases = replace(settings, resume=False, known_failures="", case_timeout=0, out="")
        self.header = json.loads(json.dumps(asdict(same_cases)))
        self.finished: dict[str, str] = self._read() if self.resume and self.path.exists() else {}
        self.started = False

    def _read(self) -> dict[str, str]:
        lines = self.path.read_text().split("\n")[:-1]  # the last may have been cut short
        try:
            header, *records = map(json.loads, lines or [json.dumps(self.header)])
            changed = [name for name, value in self.header.items() if header[name] != value]
            finished = dict(records)
        except (ValueError, TypeError, KeyError) as error:
            raise UsageError(f"--resume: {self.path} is damaged ({error}); run again without --resume") from None
        if changed:
            raise UsageError(
                f"--resume: the interrupted run had {changed[0]}={header[changed[0]]}; give the same options"
            )
        return finished

    def record(self, test: str, payload: str) -> None:
        lines = [(test, payload)] if self.started else [self.header, *self.finished.items(), (test, payload)]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a" if self.started else "w") as file:
            file.writelines(f"{json.dumps(line)}\n" for line in lines)
        self.started = True

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
