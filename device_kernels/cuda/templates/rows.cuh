// Reductions, row-wise loops and scans. A block works on `groups` rows at once, with `lanes` threads for each.
// Neighbouring threads are lanes of one row or, where rows lie side by side in memory, the same lane of several.
// Long rows that are too few to fill the device are cut into splits; each pass then takes a launch, its `stage`, and
// leaves each split's state in `partials` for the stages after it.

constexpr int UNROLL = 4;  // chunks that a lane loads before it waits for the first

struct RowPlan {
  Nest kept, reduced;
  i64 length, lanes, lane_shift, groups, group_shift, tiles, splits, span, partial_words;
};

template <int WORDS>
struct State { u32 word[WORDS]; };

template <class S>
struct Merged { S before, total; };

template <class S>
INLINE S choose(bool condition, S x, const S& y) {
#pragma unroll
  for (int i = 0; i < int(sizeof(S) / 4); ++i) x.word[i] = condition ? x.word[i] : y.word[i];
  return x;
}

// Passes with states of one size use the same memory.
template <class S>
INLINE S* shared_states() {
  __shared__ S states[THREADS];
  return states;
}

struct Row {
  const RowPlan& plan;
  u32* partials;
  int stage, lane;
  bool exists;  // the last tile may have idle groups, which still take part in shuffles and barriers
  i64 index, split, begin, end;
  Cursor origin;

  INLINE bool leads() const { return exists && lane == 0 && split == 0; }

  INLINE Cursor chunk(i64 item) const { return locate<V, REGULAR>(plan.reduced, item, origin); }

  template <class Body>
  INLINE void each_chunk(Body body) const {
    if (!exists) return;
    i64 item = begin + lane;
    if constexpr (REGULAR) {
      for (; item + (UNROLL - 1) * plan.lanes < end; item += UNROLL * plan.lanes) {
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) body(chunk(item + i * plan.lanes));
      }
    }
#pragma unroll 1
    for (; item < end; item += plan.lanes) body(chunk(item));
  }

  // Merges the lanes' states in order. All lanes get the same total, and with PREFIX that of the lanes before them.
  template <bool PREFIX, class S, class Combine>
  INLINE Merged<S> merge(S total, S identity, Combine combine) const {
    S before = identity;
    int thread = threadIdx.x, lane_bits = (plan.lanes - 1) << plan.lane_shift;
#pragma unroll
    for (int bit = 1; bit < 32; bit *= 2) {
      if (!(lane_bits & bit)) continue;
      S other;
#pragma unroll
      for (int i = 0; i < int(sizeof(S) / 4); ++i) other.word[i] = __shfl_xor_sync(~0u, total.word[i], bit);
      bool later = thread & bit;
      if (PREFIX && later) before = combine(other, before);
      total = combine(choose(later, other, total), choose(later, total, other));
    }
    if (int warp_bits = lane_bits & ~31) {
      S* totals = shared_states<S>();
      totals[thread] = total;
      __syncthreads();
      int first = thread & ~warp_bits, step = warp_bits & -warp_bits;
      total = totals[first];
      for (int other = first + step; other <= first + warp_bits; other += step) {
        if (PREFIX && other == thread) before = combine(total, before);
        total = combine(total, totals[other]);
      }
      __syncthreads();
    }
    return {before, total};
  }

  template <class S>
  INLINE S& partial(int pass, i64 of_split) const {
    return *(S*)(partials + ((pass * plan.kept.items + index) * plan.splits + of_split) * plan.partial_words);
  }

  // This lane's share of the first `count` splits' states. The shares are in the order of the lanes.
  template <class S, class Combine>
  INLINE S share_of_partials(int pass, int count, S state, Combine combine) const {
    int share = (count + int(plan.lanes) - 1) / int(plan.lanes);
    for (int i = lane * share; exists && i < (lane + 1) * share && i < count; ++i) {
      state = combine(state, partial<S>(pass, i));
    }
    return state;
  }

  // Turns `state` from the identity into the row's total. False if that has to wait for the next stage.
  template <class S, class Combine, class Body>
  INLINE bool fold(int pass, S& state, Combine combine, Body add_chunk) const {
    S identity = state;
    if (pass < stage) state = share_of_partials(pass, plan.splits, state, combine);
    else each_chunk(add_chunk);
    state = merge<false>(state, identity, combine).total;
    if (plan.splits == 1 || pass < stage) return true;
    if (exists && lane == 0) partial<S>(pass, split) = state;
    return false;
  }

  // `read(cursor, states)` loads a chunk's terms, and `write(cursor, states)` stores its running states.
  template <class S, class Combine, class Read, class Write>
  INLINE void scan(S identity, Combine combine, Read read, Write write) const {
    bool totals_only = plan.splits > 1 && stage == 0;
    S carry = identity;
    if (stage) carry = merge<false>(share_of_partials(0, split, identity, combine), identity, combine).total;
    for (i64 first = begin; first < end; first += plan.lanes) {
      bool active = exists && first + lane < end;
      Cursor cursor = chunk(first + lane);
      S states[V], own = identity;
      if (active) {
        read(cursor, states);
        own = states[0];
#pragma unroll
        for (int i = 1; i < V; ++i) {
          if (i < cursor.count) own = combine(own, states[i]);
        }
      }
      Merged<S> merged = merge<true>(own, identity, combine);
      if (active && !totals_only) {
        S running = combine(carry, merged.before);
#pragma unroll
        for (int i = 0; i < V; ++i) states[i] = running = combine(running, states[i]);
        write(cursor, states);
      }
      carry = combine(carry, merged.total);
    }
    if (totals_only && exists && lane == 0) partial<S>(0, split) = carry;
  }
};

// The grid's second dimension is the splits.
template <class Body>
INLINE void each_row(const RowPlan& plan, u32* partials, int stage, Body body) {
  int lane = threadIdx.x >> plan.lane_shift & (plan.lanes - 1);
  int group = threadIdx.x >> plan.group_shift & (plan.groups - 1);
  i64 begin = blockIdx.y * plan.span;
  i64 end = begin + plan.span < plan.reduced.items ? begin + plan.span : plan.reduced.items;
  for (i64 tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
    i64 index = tile * plan.groups + group;
    Cursor origin = locate<1>(plan.kept, index);
    body(Row{plan, partials, stage, lane, index < plan.kept.items, index, blockIdx.y, begin, end, origin});
  }
}
