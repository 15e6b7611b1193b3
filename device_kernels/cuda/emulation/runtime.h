// What the scheduler and the memory checker know of each other.
#pragma once
#define EMULATOR_RUNTIME
#include <string>

#include "include/cuda_runtime.h"

#pragma GCC visibility push(hidden)
namespace emulator {

constexpr Size STACK_BYTES = 1 << 20;  // a GPU allows a thread 512 KiB
constexpr Size MAX_SHARED_BYTES = 227 << 10;  // an H100's limit for one block

// A CUDA thread: a fiber, with its own stack.
struct Thread {
  enum State { READY, AT_COLLECTIVE, AT_BARRIER, EXITED };
  void* start[5];  // buffers of __builtin_setjmp
  void* resume[5];
  void** next;
  char* stack;
  uint3 index;
  int rank;
  State state;
  int line;
  Collective kind;
  unsigned mask;
  int source;
  Bits value, result;
  Bits met_warp;  // the time of its last warp collective
};

// Null outside kernels, whose host code is instrumented too.
extern __thread Thread* running __attribute__((tls_model("initial-exec")));
// Time advances at each barrier and collective. `met_block` is the time of the last barrier.
extern Bits now, met_block;

[[noreturn]] void fault(const char* format, ...) __attribute__((format(printf, 1, 2)));

void map_memory(const Launch& launch);
void poison_shared_memory();
bool used_atomics();
// Puts memory back as it was before the launch, and keeps what the kernel wrote.
void rewind_memory();
// Where memory differs from what was kept; empty if nowhere.
std::string find_difference();

}  // namespace emulator
#pragma GCC visibility pop
