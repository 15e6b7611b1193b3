"""A thread pool in which the caller works too, so a job never waits for a thread to start or to wake."""

import ctypes
import os

from opconform.device_kernels.cpu.native.capi import acquire_gil, release_gil
from opconform.device_kernels.cpu.native.language import (
    Record,
    Symbol,
    Word,
    atomic_add,
    atomic_load,
    atomic_swap,
    pause,
    stack,
)

MOST_THREADS = 64
_LINE = 16  # words between counters, so that no two share a cache line
_CHUNKS_PER_THREAD = 8
_SPINS = 4000  # about 100 microseconds, which bridges the gap between calls in a loop

# Each word is on a line of its own. All zero is the state with no threads, which is the state after a fork.
_STATE = (ctypes.c_int64 * (7 * _LINE))()
os.register_at_fork(after_in_child=lambda: ctypes.memset(_STATE, 0, ctypes.sizeof(_STATE)))
TAKEN, WORKERS, JOB, GENERATION, ACTIVE, SLEEPERS, SEMAPHORE = (
    Symbol(f"pool.{line}", ctypes.addressof(_STATE) + 8 * _LINE * line) for line in range(7)
)
thread_count = ctypes.c_int64(1)
THREAD_COUNT = Symbol("pool.threads", ctypes.addressof(thread_count))

pthread_create = Symbol("pthread_create", returns="i32")
sched_yield, sem_init, sem_post, sem_wait = map(Symbol, ("sched_yield", "sem_init", "sem_post", "sem_wait"))


class Job(Record):
    body: Word
    arguments: Word
    count: Word
    chunk: Word
    share: Word  # the items that each thread starts on, before it helps the others
    threads: Word
    cursors: Word


def work_on(job: Word, thread: Word) -> None:
    for turn in range(job.threads):
        owner = (thread + turn) % job.threads
        cursor, end = job.cursors + 8 * _LINE * owner, min((owner + 1) * job.share, job.count)
        begin = atomic_add(cursor, job.chunk)
        while begin < end:
            job.body(job.arguments, begin, min(begin + job.chunk, end))
            begin = atomic_add(cursor, job.chunk)


def spin(spins: Word) -> Word:
    """Wait a moment, and now and then offer the core to whatever else wants it."""
    pause()
    if spins % 128 == 127:
        sched_yield()
    return spins + 1


def serve(thread: Word) -> None:
    while True:
        seen = atomic_load(GENERATION)
        atomic_add(ACTIVE, 1)
        job = atomic_load(JOB)
        if job and thread < job.threads:
            work_on(job, thread)
        atomic_add(ACTIVE, -1)
        spins = 0
        while spins < _SPINS and atomic_load(GENERATION) == seen:
            spins = spin(spins)
        if spins == _SPINS:
            atomic_add(SLEEPERS, 1)
            if atomic_load(GENERATION) == seen:
                sem_wait(SEMAPHORE)


def start_workers(wanted: Word) -> None:
    """If the system refuses a thread, the others do its share."""
    if not atomic_load(WORKERS):
        sem_init(SEMAPHORE, 0, 0)
    while atomic_load(WORKERS) < wanted:
        pthread_create(stack(1), 0, serve, atomic_add(WORKERS, 1) + 1)


def share_out(body: Word, arguments: Word, count: Word, grain: Word, threads: Word) -> None:
    start_workers(threads - 1)
    job, grains = stack(Job), (count - 1) // grain + 1
    job.body, job.arguments, job.count, job.threads = body, arguments, count, threads
    job.share = ((grains - 1) // threads + 1) * grain
    job.chunk = max(grains // (threads * _CHUNKS_PER_THREAD), 1) * grain
    job.cursors = stack(MOST_THREADS * _LINE)
    for thread in range(threads):
        job.cursors[_LINE * thread] = thread * job.share
    atomic_swap(JOB, job)
    atomic_add(GENERATION, 1)
    for _ in range(atomic_swap(SLEEPERS, 0)):
        sem_post(SEMAPHORE)
    work_on(job, 0)
    atomic_swap(JOB, 0)
    spins = 0
    while atomic_load(ACTIVE):  # the job is on this stack, so it must outlast every worker that saw it
        spins = spin(spins)


def parallel_for(body: Word, arguments: Word, count: Word, grain: Word) -> None:
    """`body(arguments, begin, end)` over [0, count). A caller that finds the pool taken works alone."""
    if count <= grain:
        if count > 0:
            body(arguments, 0, count)
        return
    interpreter = release_gil()
    threads = min(atomic_load(THREAD_COUNT), (count - 1) // grain + 1)
    if threads > 1 and not atomic_swap(TAKEN, 1):
        share_out(body, arguments, count, grain, threads)
        atomic_swap(TAKEN, 0)
    else:
        body(arguments, 0, count)
    acquire_gil(interpreter)
