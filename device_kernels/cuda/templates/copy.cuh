// Strided copies of the bits of T. Operand 0 is the target, and operand 1 the source.

INLINE void copy(const Nest& nest, T* target, const T* source) {
  GRID_STRIDE(item, nest.items) {
    Cursor c = locate<V>(nest, item);
    store(target, c.at[0], c.step[0], c.count, load(source, c.at[1], c.step[1], c.count));
  }
}

// The target is dense along a plane's columns and the source along its rows.
struct Planes {
  Nest batch;
  i64 rows, row_stride[2], columns, column_stride[2];
};

// Through a tile of shared memory, so that both the reads and the writes of a warp are adjacent.
INLINE void transpose(const Planes& planes, T* target, const T* source) {
  __shared__ T tile[TILE][TILE + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];  // padded, so that a column spans all banks
  constexpr int STEP = THREADS / TILE;
  i64 down = (planes.rows + TILE - 1) / TILE, across = (planes.columns + TILE - 1) / TILE;
  int x = threadIdx.x % TILE, y = threadIdx.x / TILE;
  for (i64 item = blockIdx.x; item < planes.batch.items * down * across; item += gridDim.x) {
    Cursor c = locate<1>(planes.batch, item / across / down);
    i64 row = item / across % down * TILE, column = item % across * TILE;
    i64 rows = planes.rows - row, columns = planes.columns - column;
    i64 from = c.at[1] + (row + x) * planes.row_stride[1] + (column + y) * planes.column_stride[1];
    i64 to = c.at[0] + (row + y) * planes.row_stride[0] + (column + x) * planes.column_stride[0];
#pragma unroll
    for (int i = 0; i < TILE; i += STEP) {
      if (x < rows && y + i < columns) tile[y + i][x] = element(source, from + i * planes.column_stride[1]);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < TILE; i += STEP) {
      if (x < columns && y + i < rows) element(target, to + i * planes.row_stride[0]) = tile[x][y + i];
    }
    __syncthreads();
  }
}

// `ranks` is the running count of the mask. Without a source, the positions are written.
INLINE void compress(i64 size, const u8* mask, const i64* ranks, T* target, const T* source, i64* positions) {
  GRID_STRIDE(item, size) {
    if (!mask[item]) continue;
    if (source) target[ranks[item] - 1] = source[item];
    else positions[ranks[item] - 1] = item;
  }
}
