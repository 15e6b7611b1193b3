// Runs a grid one block at a time, and a block one warp at a time, first in rising and then in falling order.
#include <stdarg.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <mutex>

#include "runtime.h"

extern "C" {
uint3 threadIdx, blockIdx, blockDim, gridDim;
}

namespace emulator {

__thread Thread* running __attribute__((tls_model("initial-exec")));
Bits now, met_block;

namespace {

constexpr int MAX_THREADS = 1024;
constexpr Bits UNDEFINED = ~0ull;  // a NaN in every float format

Thread threads[MAX_THREADS];
int thread_count, fiber_count;
const Launch* current;
void* scheduler[5];
void* abandon[5];
std::mutex one_launch_at_a_time;
thread_local char message[1024];

// Unlike swapcontext, these switch stacks without a system call.
// `noipa` makes a caller assume that no register survives.
[[noreturn]] __attribute__((noipa)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void switch_fiber(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait(Thread::State state, int line) {
  running->state = state;
  running->line = line;
  running->next = running->resume;
  switch_fiber(running->resume, scheduler);
}

// This frame is never left, so `start` stays valid even after a fault abandons the frames above it.
void fiber_main() {
  if (!__builtin_setjmp(threads[fiber_count].start)) jump(scheduler);
  current->thread(current->arguments);
  running->state = Thread::EXITED;
  jump(scheduler);
}

__attribute__((noipa)) void add_fiber() {
  constexpr Size GUARD = 64 << 10;
  constexpr int FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
  auto base = (char*)mmap(nullptr, GUARD + STACK_BYTES, PROT_READ | PROT_WRITE, FLAGS, -1, 0);
  if (base == MAP_FAILED) fault("out of memory for a thread's stack");
  mprotect(base, GUARD, PROT_NONE);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = threads[fiber_count].stack = base + GUARD;
  context.uc_stack.ss_size = STACK_BYTES - fiber_count % 128 * 320;  // staggered, to spread over the cache's sets
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
  ++fiber_count;
}

void enter(Thread& thread) {
  running = &thread;
  threadIdx = thread.index;
}

template <class Test>
unsigned lanes_where(Thread* warp, int width, Test test) {
  unsigned found = 0;
  for (int lane = 0; lane < width; ++lane) found |= unsigned(test(warp[lane])) << lane;
  return found;
}

// Completes the collective that `first` waits at, if all its lanes have come. Returns those lanes.
unsigned complete_collective(Thread* warp, int width, const Thread& first) {
  unsigned exited = lanes_where(warp, width, [](Thread& t) { return t.state == Thread::EXITED; });
  unsigned present = lanes_where(warp, width, [&](Thread& t) {
    bool same = t.state == Thread::AT_COLLECTIVE && t.kind == first.kind && t.mask == first.mask;
    return same && (t.kind != ACTIVE || t.line == first.line);
  });
  if (first.kind != ACTIVE && (first.mask & ~0u >> (32 - width) & ~exited) != present) return 0;
  unsigned ballot = present & lanes_where(warp, width, [](Thread& t) { return t.value != 0; });
  ++now;
  for (int lane = 0; lane < width; ++lane) {
    if (!(present >> lane & 1)) continue;
    Thread& thread = warp[lane];
    thread.result = ballot;
    if (thread.kind == SHUFFLE) {
      if ((exited & thread.mask) >> thread.source & 1) {
        enter(thread);
        fault("divergent shuffle: line %d reads lane %d, which has exited", thread.line, thread.source);
      }
      thread.result = present >> thread.source & 1 ? warp[thread.source].value : UNDEFINED;
    }
    thread.met_warp = now;
    thread.state = Thread::READY;
  }
  return present;
}

// Runs a warp until each of its threads has exited or is at a barrier.
void run_warp(Thread* warp, int width, bool falling) {
  for (;;) {
    for (int i = 0; i < width; ++i) {
      Thread& thread = warp[falling ? width - 1 - i : i];
      if (thread.state != Thread::READY) continue;
      enter(thread);
      switch_fiber(scheduler, thread.next);
    }
    Thread* stuck = nullptr;
    unsigned released = 0;
    for (Thread* thread = warp; thread < warp + width; ++thread) {
      if (thread->state != Thread::AT_COLLECTIVE) continue;
      released |= complete_collective(warp, width, *thread);
      stuck = thread;
    }
    if (!stuck) return;
    if (released) continue;
    enter(*stuck);
    fault("divergent shuffle: line %d waits for the lanes 0x%08x, and some never come", stuck->line, stuck->mask);
  }
}

// Whether any thread was waiting. As on the hardware, a thread that has exited is not waited for.
bool complete_barrier() {
  const Thread* first = nullptr;
  int votes = 0;
  for (Thread* thread = threads; thread < threads + thread_count; ++thread) {
    if (thread->state == Thread::EXITED) continue;
    if (!first) first = thread;
    if (thread->line != first->line) {
      enter(*thread);
      fault("divergent barrier: this thread waits at line %d, and thread %d at line %d", thread->line, first->rank,
            first->line);
    }
    votes += thread->value;
  }
  for (Thread* thread = threads; first && thread < threads + thread_count; ++thread) {
    if (thread->state == Thread::AT_BARRIER) thread->state = Thread::READY, thread->result = votes;
  }
  met_block = ++now;
  return first;
}

void run_block(bool falling) {
  poison_shared_memory();
  met_block = ++now;
  for (Thread* thread = threads; thread < threads + thread_count; ++thread) {
    thread->state = Thread::READY;
    thread->next = thread->start;
  }
  int warps = (thread_count + 31) / 32;
  do {
    for (int i = 0; i < warps; ++i) {
      int first = 32 * (falling ? warps - 1 - i : i);
      run_warp(threads + first, min(32, thread_count - first), falling);
    }
  } while (complete_barrier());
  running = nullptr;
}

uint3 unravel(Bits rank, uint3 shape) {
  return {unsigned(rank % shape.x), unsigned(rank / shape.x % shape.y), unsigned(rank / shape.x / shape.y)};
}

void run_grid(bool falling) {
  Bits blocks = Bits(gridDim.x) * gridDim.y * gridDim.z;
  for (Bits i = 0; i < blocks; ++i) {
    blockIdx = unravel(falling ? blocks - 1 - i : i, gridDim);
    run_block(falling);
  }
}

void configure(dim3 grid, dim3 block, Size shared_bytes) {
  double count = double(block.x) * block.y * block.z;
  if (count < 1 || count > MAX_THREADS || block.z > 64)
    fault("invalid launch: block=(%u, %u, %u) must have 1 to 1024 threads, and z <= 64", block.x, block.y, block.z);
  if (!grid.x || !grid.y || !grid.z || grid.x >> 31 || grid.y >> 16 || grid.z >> 16)
    fault("invalid launch: grid=(%u, %u, %u) must be from 1 to (2^31 - 1, 65535, 65535)", grid.x, grid.y, grid.z);
  if (shared_bytes > MAX_SHARED_BYTES)
    fault("invalid launch: %zu bytes of shared memory, and the limit is %zu", shared_bytes, MAX_SHARED_BYTES);
  gridDim = {grid.x, grid.y, grid.z};
  blockDim = {block.x, block.y, block.z};
  thread_count = count;
  while (fiber_count < thread_count) add_fiber();
  for (int rank = 0; rank < thread_count; ++rank) {
    threads[rank].rank = rank;
    threads[rank].index = unravel(rank, blockDim);
  }
}

__attribute__((noipa)) bool run_both_orders(const Launch& launch) {
  if (__builtin_setjmp(abandon)) return false;
  configure(launch.grid, launch.block, launch.shared_bytes);
  map_memory(launch);
  run_grid(false);
  rewind_memory();
  run_grid(true);
  if (!launch.repeatable || used_atomics()) return true;
  static std::string difference;
  difference = find_difference();
  if (!difference.empty()) fault("race: %s depends on the order in which threads run", difference.c_str());
  return true;
}

}  // namespace

void fault(const char* format, ...) {
  char what[512];
  va_list values;
  va_start(values, format);
  vsnprintf(what, sizeof what, format, values);
  va_end(values);
  int length = snprintf(message, sizeof message, "kernel %.200s: %s", current->name, what);
  if (running)
    snprintf(message + length, sizeof message - length, " (block (%u, %u, %u), thread (%u, %u, %u))", blockIdx.x,
             blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
  running = nullptr;
  jump(abandon);
}

int lane() noexcept { return running->rank % 32; }

int barrier(bool vote, int line) noexcept {
  running->value = vote;
  wait(Thread::AT_BARRIER, line);
  return running->result;
}

Bits collective(Collective kind, unsigned mask, Bits value, int source, int line) noexcept {
  if (!(mask >> lane() & 1))
    fault("divergent shuffle: a lane outside the mask at line %d, 0x%08x, arrives", line, mask);
  running->kind = kind;
  running->mask = mask;
  running->value = value;
  running->source = source & 31;
  wait(Thread::AT_COLLECTIVE, line);
  return running->result;
}

extern "C" const char* emulator_launch(const Launch* launch) noexcept {
  std::lock_guard lock(one_launch_at_a_time);
  current = launch;
  return run_both_orders(*launch) ? nullptr : message;
}

}  // namespace emulator
