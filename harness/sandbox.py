"""Kernels run in a child process, so that a crash or a hang costs one case and a fork.

The child keeps a journal in shared memory. When it dies, the last entry names the case that killed it.
"""

import ctypes
import faulthandler
import gc
import io
import os
import pickle
import resource
import signal
import socket
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn, Protocol

from opconform.harness import registry
from opconform.harness.errors import UsageError

_PR_SET_PDEATHSIG = 1
_MALLOC_OPTIONS = {-1: 256 << 20, -3: 32 << 20}  # trim and mmap thresholds: reuse temporaries' pages, not fault them in
_SECONDS_AFTER_A_HANG = 5  # the job has failed by then, and its other cases may well hang too
_START_UP_SECONDS = 120  # opening a place may take longer than any one case


class Started(NamedTuple):
    """The journal entry that precedes a case. A step that holds many cases writes one for each."""

    step: int
    case: str
    check: str


class Died(NamedTuple):
    during: Started | None
    verdict: str  # "crash" or "timeout"
    message: str


class Job(Protocol):
    def __call__(self, write: Callable[[Any], None], first_step: int) -> bool:
        """Write a Started and then a result for each step. Return False to go on in a fresh process."""


class Sandbox:
    def __init__(self, forks: bool) -> None:
        self.forks, self.child = forks, 0
        self.journal = os.memfd_create("opconform-journal")
        registry.listeners.append(self.stop)  # a child knows only what was registered before it began

    def run(self, job: Job, timeout: float) -> Iterator[Any]:
        """The job's results, with a Died for each case that ended or hung its process."""
        step = 0
        while True:
            try:
                ending = self._attempt(job, step, timeout)
            except BaseException:
                self.stop()
                yield from (entry for entry in self._entries() if not isinstance(entry, Started))
                raise
            started = None
            for entry in self._entries():
                if isinstance(entry, Started):
                    started = entry
                else:
                    yield entry
            if ending is True:
                return
            self.stop()
            if isinstance(ending, str):
                raise RuntimeError(f"the test itself failed{f' in {started.case}' if started else ''}:\n{ending}")
            if ending is not False:
                yield Died(started, *ending)
                timeout = min(timeout, _SECONDS_AFTER_A_HANG) if ending[0] == "timeout" else timeout
            if started is None:
                return
            step = started.step + 1

    def stop(self) -> int:
        """End the child, and give its exit code."""
        child, self.child = self.child, 0
        if not child:
            return 0
        os.kill(child, signal.SIGKILL)
        self.connection.close()
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def _attempt(self, job: Job, step: int, timeout: float) -> Any:
        if not self.child:
            self._start()
        os.ftruncate(self.journal, 0)
        os.lseek(self.journal, 0, os.SEEK_SET)
        try:
            self.connection.send((job, step))
            size, deadline = 0, time.monotonic() + max(timeout, _START_UP_SECONDS)
            while not self.connection.poll(min(timeout / 4, 0.25)):
                if (now := os.fstat(self.journal).st_size) != size:
                    size, deadline = now, time.monotonic() + timeout
                elif time.monotonic() > deadline:
                    return "timeout", f"no result after {timeout:g} s"
                elif os.waitid(os.P_PID, self.child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    break  # a process that the kernel started holds the connection open
            else:
                return self.connection.recv()
        except (EOFError, ConnectionError):
            pass
        code = self.stop()
        return (
            "crash",
            f"killed by {signal.Signals(-code).name}" if code < 0 else f"the process exited with status {code}",
        )

    def _entries(self) -> Iterator[Any]:
        stream = io.BytesIO(os.pread(self.journal, os.fstat(self.journal).st_size, 0))
        while True:
            try:
                yield pickle.load(stream)
            except (EOFError, pickle.UnpicklingError):
                return

    def _start(self) -> None:
        ours, theirs = (end.detach() for end in socket.socketpair())
        sys.stdout.flush()
        sys.stderr.flush()
        if self.forks:
            with warnings.catch_warnings(action="ignore"):  # about threads, none of which the child needs
                self.child = os.fork()
            if not self.child:
                os.close(ours)
                serve(theirs, self.journal)
        else:
            code = (
                f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve({theirs}, {self.journal})"
            )
            inherited = [(os.POSIX_SPAWN_DUP2, fd, fd) for fd in (theirs, self.journal)]
            self.child = os.posix_spawn(
                sys.executable, [sys.executable, "-c", code], os.environ, file_actions=inherited
            )
        os.close(theirs)
        self.connection = Connection(ours)


def serve(descriptor: int, journal: int) -> NoReturn:
    """The child's life: run jobs until the parent goes."""
    try:
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for option, size in _MALLOC_OPTIONS.items():
            libc.mallopt(option, size)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        gc.freeze()  # or each full collection would touch, and so copy, every page inherited from the parent
        gc.set_threshold(50_000)
        warnings.resetwarnings()
        warnings.simplefilter("ignore")
        registry.listeners[:] = [
            each for each in registry.listeners if not isinstance(getattr(each, "__self__", None), Sandbox)
        ]
        connection = Connection(descriptor)

        def write(entry: Any) -> None:
            os.write(journal, pickle.dumps(entry))

        while True:
            request = connection.recv_bytes()
            try:
                job, step = pickle.loads(request)
                ending = job(write, step)
            except UsageError as error:
                ending = str(error)
            except Exception:
                ending = traceback.format_exc()
            sys.stdout.flush()
            connection.send(ending)
    finally:
        os._exit(0)
