// Gathers and scatters. Operand 0 is the plain array, 1 the array that is looked up, and 2 the indices.

struct Lookup {
  Nest parallel, serial;  // each thread of a scatter walks the serial nest; a gather has none
  i64 components, component_stride, wrap, contended;
  struct { i64 length, stride; } component[RANK];
};

// Adds to `offset` what the indices at `at` say. False, and the flag is raised, if one is out of range.
INLINE bool look_up(const Lookup& lookup, const Index* indices, i64 at, i64& offset, u8* failed) {
#pragma unroll 1
  for (int k = 0; k < lookup.components; ++k) {
    i64 index = element(indices, at + k * lookup.component_stride);
    if (Index(-1) < 0 && index < 0 && lookup.wrap) index += lookup.component[k].length;
    if (u64(index) >= u64(lookup.component[k].length)) return *failed = 1, false;
    offset += index * lookup.component[k].stride;
  }
  return true;
}

template <class T>
INLINE void gather(const Lookup& lookup, T* out, const T* source, const Index* indices, u8* failed) {
  GRID_STRIDE(item, lookup.parallel.items) {
    Cursor c = locate<V>(lookup.parallel, item);
    Chunk<T> chunk = {};
    if (c.step[2] == 0) {
      if (look_up(lookup, indices, c.at[2], c.at[1], failed)) chunk = load(source, c.at[1], c.step[1], c.count);
    } else {
#pragma unroll
      for (int i = 0; i < V; ++i) {
        i64 at = c.at[1] + i * c.step[1];
        bool found = i < c.count && look_up(lookup, indices, c.at[2] + i * c.step[2], at, failed);
        if (found) chunk.v[i] = element(source, at);
      }
    }
    store(out, c.at[0], c.step[0], c.count, chunk);
  }
}

template <class T>
INLINE void add_atomically(T* target, T value) { atomicAdd(target, value); }

// The instruction flushes subnormals, which changes nothing beside a term this large.
INLINE void add_atomically(f32* target, f32 value) {
  if (!(fabsf(value) < 0x1p-100f)) return void(atomicAdd(target, value));
  for (u32 seen = 0, expected = 1; seen != expected;) {
    expected = seen;
    seen = atomicCAS((u32*)target, expected, bit_cast<u32>(bit_cast<f32>(expected) + value));
  }
}

template <class T>
INLINE void add(T& target, T value, bool contended) {
  if constexpr (sizeof(T) >= 4) {
    if (contended) return add_atomically(&target, value);
  }
  target += value;
}

INLINE void add(c64& target, c64 value, bool contended) {
  add(target.real, value.real, contended), add(target.imag, value.imag, contended);
}

INLINE void add(c128& target, c128 value, bool contended) {
  add(target.real, value.real, contended), add(target.imag, value.imag, contended);
}

template <class T, class Target, class Update>
INLINE void scatter(const Lookup& lookup, const T* updates, Target* target, const Index* indices, u8* failed,
                    Update update) {
  GRID_STRIDE(item, lookup.parallel.items) {
    Cursor origin = locate<1>(lookup.parallel, item);
    for (i64 turn = 0; turn < lookup.serial.items; ++turn) {
      Cursor c = locate<1>(lookup.serial, turn, origin);
      if (!look_up(lookup, indices, c.at[2], c.at[1], failed)) continue;
      update(element(target, c.at[1]), element(updates, c.at[0]));
    }
  }
}
