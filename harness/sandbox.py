"""Kernels run in a child process, so that a crash or a hang costs one case and a fork."""

import ctypes
import faulthandler
import gc
import os
import pickle
import resource
import signal
import socket
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn, Protocol

from opconform.harness import registry
from opconform.harness.errors import UsageError
from opconform.harness.journal import Journal

_PR_SET_PDEATHSIG = 1
_MALLOC_OPTIONS = {-1: 256 << 20, -3: 32 << 20}  # trim and mmap thresholds: reuse temporaries' pages, not fault them in
_SECONDS_AFTER_A_HANG = 5  # the job has failed by then, and its other cases may well hang too
_START_UP_SECONDS = 120  # opening a place may take longer than any one case


class Died(NamedTuple):
    case: str  # empty if none had begun
    verdict: str  # "crash" or "timeout"
    message: str


class Job(Protocol):
    def __call__(self, journal: Journal, first_step: int) -> bool:
        """Announce each case, and write a result for each step. Return False to go on in a fresh process."""


class Sandbox:
    def __init__(self, forks: bool) -> None:
        self.forks, self.child = forks, 0
        with tempfile.TemporaryFile() as file:
            self.journal = Journal(os.dup(file.fileno()))
        registry.listeners.append(self.stop)  # a child knows only what was registered before it began

    def run(self, job: Job, timeout: float) -> Iterator[Any]:
        """The job's results, with a Died for each case that ended or hung its process."""
        step = 0
        while True:
            try:
                ending = self._attempt(job, step, timeout)
            except BaseException:
                self.stop()
                yield from self.journal.entries()
                raise
            yield from self.journal.entries()
            if ending is True:
                return
            self.stop()
            step, case = self.journal.announced()
            if isinstance(ending, str):
                raise RuntimeError(f"the test itself failed{f' in {case}' * bool(case)}:\n{ending}")
            if ending is not False:
                yield Died(case, *ending)
                timeout = min(timeout, _SECONDS_AFTER_A_HANG) if ending[0] == "timeout" else timeout
            if not case:
                return
            step += 1

    def stop(self) -> int:
        """End the child, and give its exit code."""
        child, self.child = self.child, 0
        if not child:
            return 0
        os.kill(child, signal.SIGKILL)
        self.connection.close()
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def _attempt(self, job: Job, step: int, timeout: float) -> Any:
        self.journal.clear()
        if not self.child:
            self._start()
        seen, deadline = self.journal.announced(), time.monotonic() + max(timeout, _START_UP_SECONDS)
        try:
            self.connection.send((job, step))
            while not self.connection.poll(min(timeout / 4, 0.25)):
                if (now := self.journal.announced()) != seen:
                    seen, deadline = now, time.monotonic() + timeout
                elif time.monotonic() > deadline:
                    return "timeout", f"no result after {timeout:g} s"
                elif os.waitid(os.P_PID, self.child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    break  # a process that the kernel started holds the connection open
            else:
                return self.connection.recv()
        except (EOFError, ConnectionError):
            pass
        if (code := self.stop()) < 0:
            return "crash", f"killed by {signal.Signals(-code).name}"
        return "crash", f"the process exited with status {code}"

    def _start(self) -> None:
        ours, theirs = (end.detach() for end in socket.socketpair())
        shared = theirs, self.journal.descriptor
        sys.stdout.flush()
        sys.stderr.flush()
        if self.forks:
            with warnings.catch_warnings(action="ignore"):  # about threads, none of which the child needs
                self.child = os.fork()
            if not self.child:
                os.close(ours)
                serve(*shared)
        else:
            code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve{shared}"
            inherited = [(os.POSIX_SPAWN_DUP2, fd, fd) for fd in shared]
            command = [sys.executable, "-c", code]
            self.child = os.posix_spawn(sys.executable, command, os.environ, file_actions=inherited)
        os.close(theirs)
        self.connection = Connection(ours)


def bind_to_parent() -> None:
    """Set up a child that ends when its parent does, and leaves Ctrl-C to it."""
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for option, size in _MALLOC_OPTIONS.items():
        libc.mallopt(option, size)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # or each full collection would touch, and so copy, every page inherited from the parent
    gc.set_threshold(50_000)


def serve(descriptor: int, journal_descriptor: int) -> NoReturn:
    """The child's life: run jobs until the parent goes."""
    try:
        bind_to_parent()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        warnings.resetwarnings()
        warnings.simplefilter("ignore")
        registry.listeners[:] = [
            each for each in registry.listeners if not isinstance(getattr(each, "__self__", None), Sandbox)
        ]
        connection, journal = Connection(descriptor), Journal(journal_descriptor)
        while True:
            request = connection.recv_bytes()
            try:
                job, step = pickle.loads(request)
                ending = job(journal, step)
            except UsageError as error:
                ending = str(error)
            except Exception:
                ending = traceback.format_exc()
            sys.stdout.flush()
            connection.send(ending)
            gc.collect()
            gc.freeze()  # what outlives a job is cached for good, and need not be walked again
    finally:
        os._exit(0)
