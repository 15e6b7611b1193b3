// Checks each access that a kernel makes. g++'s sanitizer options make the kernel call the hooks at the end of this
// file; the sanitizers' own libraries are not linked.
#include <link.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "runtime.h"

extern "C" void* __tls_get_addr(const size_t* module_and_offset);

namespace emulator {

alignas(1024) char dynamic_shared[MAX_SHARED_BYTES];

namespace {

enum Access { READ, WRITE, ATOMIC };
const char* const ACCESS_NAMES[] = {"read", "write", "atomic"};

bool holds(const char* start, Size size, const char* address, Size bytes) {
  Size offset = address - start;
  return offset <= size && bytes <= size - offset;
}

struct Global : Region {
  std::string name;
  std::vector<char> saved;
};

struct Shared {
  struct LastWrite {
    Bits time : 48, thread : 15, atomic : 1;
  };
  char* start;
  std::vector<LastWrite> writes;  // one for each byte
};

// The loaded library that holds a kernel: its constants and __device__ variables, and its __shared__ arrays.
struct Library {
  const char* code;
  std::vector<Region> segments;
  size_t tls_module, tls_bytes;
};

std::vector<Global> globals;
Shared shared[2];  // static and dynamic
bool atomics;

int describe_library(dl_phdr_info* info, size_t, void* result) {
  auto wanted = (Library*)result;
  Library library{wanted->code, {}, info->dlpi_tls_modid, 0};
  bool found = false;
  for (auto header = info->dlpi_phdr; header < info->dlpi_phdr + info->dlpi_phnum; ++header) {
    if (header->p_type == PT_TLS) library.tls_bytes = header->p_memsz;
    if (header->p_type != PT_LOAD) continue;
    auto start = (const char*)info->dlpi_addr + header->p_vaddr;
    library.segments.push_back({start, header->p_memsz, (header->p_flags & PF_W) != 0});
    found |= holds(start, header->p_memsz, wanted->code, 1);
  }
  if (found) *wanted = library;
  return found;
}

const Library& library_of(const char* code) {
  static std::unordered_map<const char*, Library> libraries;
  auto [entry, added] = libraries.try_emplace(code, Library{code});
  if (added) dl_iterate_phdr(describe_library, &entry->second);
  return entry->second;
}

// A read of what another thread wrote needs a barrier between the two. A write that overtakes another thread's read
// needs no check of its own: it is such a read in the opposite order.
void check_shared(Shared& memory, const char* address, Size bytes, Access access) {
  auto first = memory.writes.begin() + (address - memory.start);
  for (auto last = first; last < first + bytes; ++last) {
    bool unordered = access != WRITE && last->time >= met_block && last->thread != running->rank &&
                     !(last->thread / 32 == running->rank / 32 && last->time < running->met_warp);
    if (unordered && !(access == ATOMIC && last->atomic))
      fault("missing barrier: %s of shared memory that thread %d writes, with no barrier between them",
            ACCESS_NAMES[access], int(last->thread));
    if (access != READ) *last = {now, Bits(running->rank), access == ATOMIC};
  }
}

[[noreturn]] __attribute__((noinline)) void out_of_bounds(const char* address, Size bytes, Access access) {
  const char* name = "";
  long offset = 0, distance = __LONG_MAX__;
  Size size = 0;
  auto consider = [&](const char* its_name, const char* start, Size its_size) {
    long gap = max(start - address, address - (start + its_size));
    if (gap < distance) distance = gap, name = its_name, offset = address - start, size = its_size;
  };
  for (Global& region : globals) {
    if (holds(region.start, region.bytes, address, bytes))
      fault("%s of %s, which is read-only", ACCESS_NAMES[access], region.name.c_str());
    consider(region.name.c_str(), region.start, region.bytes);
  }
  for (Shared& memory : shared) consider("shared memory", memory.start, memory.writes.size());
  if (!address || distance > 1 << 20)
    fault("out-of-bounds %s of %zu bytes at %p, far from any array", ACCESS_NAMES[access], bytes, address);
  fault("out-of-bounds %s of %zu bytes at byte %ld of %s, which has %zu bytes", ACCESS_NAMES[access], bytes, offset,
        name, size);
}

inline __attribute__((always_inline)) void check(const void* pointer, Size bytes, Access access) {
  auto address = (const char*)pointer;
  if (!running || holds(running->stack, STACK_BYTES, address, bytes)) return;
  for (Global& region : globals) {
    if (holds(region.start, region.bytes, address, bytes) && (access == READ || region.writable)) return;
  }
  for (Shared& memory : shared) {
    if (holds(memory.start, memory.writes.size(), address, bytes)) return check_shared(memory, address, bytes, access);
  }
  out_of_bounds(address, bytes, access);
}

// Writable regions that overlap become one, so that each byte is rewound once.
void add_global(Region region, std::string name) {
  for (auto other = globals.begin(); region.writable && other != globals.end(); ++other) {
    const char* start = std::min(region.start, other->start);
    const char* end = std::max(region.start + region.bytes, other->start + other->bytes);
    if (!other->writable || Size(end - start) >= region.bytes + other->bytes) continue;
    name = other->name;
    globals.erase(other);
    return add_global({start, Size(end - start), true}, name);
  }
  globals.push_back({region, name});
}

}  // namespace

void map_memory(const Launch& launch) {
  globals.clear();
  atomics = false;
  for (Size i = 0; i < launch.region_count; ++i) {
    if (launch.regions[i].start) add_global(launch.regions[i], "argument " + std::to_string(i));
  }
  add_global({launch.arguments, launch.argument_bytes, false}, "the parameters");
  const Library& library = library_of((const char*)launch.thread);
  for (Region segment : library.segments) add_global(segment, "the kernel's static data");
  for (Global& region : globals) {
    if (region.writable) region.saved.assign(region.start, region.start + region.bytes);
  }
  size_t tls[] = {library.tls_module, 0};
  shared[0].start = library.tls_bytes ? (char*)__tls_get_addr(tls) : nullptr;
  shared[0].writes.resize(library.tls_bytes);
  shared[1].start = dynamic_shared;
  shared[1].writes.resize(launch.shared_bytes);
}

void poison_shared_memory() {
  for (Shared& memory : shared) std::fill_n(memory.start, memory.writes.size(), char(0xff));
}

bool used_atomics() { return atomics; }

// Only pages that changed are stored to: a part of a library's writable segment is read-only once it is loaded.
void rewind_memory() {
  for (Global& region : globals) {
    char page[4096];
    for (Size done = 0, bytes; done < region.saved.size(); done += bytes) {
      char *memory = (char*)region.start + done, *saved = &region.saved[done];
      bytes = std::min(region.bytes - done, sizeof page - uintptr_t(memory) % sizeof page);
      if (!memcmp(memory, saved, bytes)) continue;
      memcpy(page, memory, bytes);
      memcpy(memory, saved, bytes);
      memcpy(saved, page, bytes);
    }
  }
}

std::string find_difference() {
  for (Global& region : globals) {
    if (region.saved.empty() || !memcmp(region.saved.data(), region.start, region.bytes)) continue;
    auto byte = std::mismatch(region.saved.begin(), region.saved.end(), region.start).second - region.start;
    return "byte " + std::to_string(byte) + " of " + region.name;
  }
  return "";
}

void atomic(const void* address, Size bytes) noexcept {
  atomics = true;
  check(address, bytes, ATOMIC);
}

}  // namespace emulator

using emulator::check, emulator::fault, emulator::running, emulator::READ, emulator::WRITE;

struct Location {
  const char* file;
  unsigned line, column;
};

struct Type {
  unsigned short kind, width;
  char name[1];
};

struct Misalignment {
  Location location;
  const Type* type;
  unsigned char log_alignment;
};

struct Subscript {
  Location location;
  const Type* array;
};

extern "C" {

#define ACCESS_HOOKS(bytes)                                           \
  void __tsan_read##bytes(void* address) { check(address, bytes, READ); } \
  void __tsan_write##bytes(void* address) { check(address, bytes, WRITE); }
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
void __tsan_read_range(void* address, size_t bytes) { check(address, bytes, READ); }
void __tsan_write_range(void* address, size_t bytes) { check(address, bytes, WRITE); }

void* __wrap_memset(void* to, int byte, size_t bytes) {
  if (bytes) check(to, bytes, WRITE);
  return memset(to, byte, bytes);
}

void* __wrap_memcpy(void* to, const void* from, size_t bytes) {
  if (bytes) check(from, bytes, READ), check(to, bytes, WRITE);
  return memcpy(to, from, bytes);
}

void __ubsan_handle_type_mismatch_v1(Misalignment* access, uintptr_t address) {
  size_t alignment = size_t(1) << access->log_alignment;
  if (running)
    fault("misaligned access: line %u needs %s at a multiple of %zu bytes, and its address is %zu past one",
          access->location.line, access->type->name, alignment, address % alignment);
}

void __ubsan_handle_out_of_bounds(Subscript* subscript, uintptr_t index) {
  if (running)
    fault("out-of-bounds index %d into %s at line %u", int(index), subscript->array->name, subscript->location.line);
}

void __ubsan_handle_divrem_overflow(Location* location) {
  if (running) fault("integer division by zero at line %u", location->line);
}

void emulator_assert_fail(const char* condition, const char* file, unsigned line, const char*) noexcept {
  if (running) fault("assertion `%s` failed at line %u", condition, line);
  fprintf(stderr, "%s:%u: assertion `%s` failed\n", file, line, condition);
  abort();
}

}  // extern "C"
