// Pooling and interpolation: a thread makes out[plane, row, column, channel] for PLANES neighbouring planes.

struct Resampling {
  i64 items, planes, channels, x_offset, out_offset;
  struct { i64 inputs, outputs, taps; } rows, columns;
};

enum Pooling { SUM, MAX, ARGMAX };

// Each axis has a table of indices[output][tap], and one of weights[output][tap] followed by divisors[output].
template <Pooling POOLING, int PLANES, class T, class Real, class Widen, class Write>
INLINE void resample(const Resampling& plan, const T* x, const i64* row_indices, const Real* row_weights,
                     const i64* column_indices, const Real* column_weights, Widen widen, Write write) {
  auto rows = plan.rows, columns = plan.columns;
  i64 read = rows.inputs * columns.inputs * plan.channels, written = rows.outputs * columns.outputs * plan.channels;
  GRID_STRIDE(item, plan.items) {
    i64 pixel = plan.channels > 1 ? item / plan.channels : item, channel = item - pixel * plan.channels;
    i64 line = pixel / columns.outputs, column = pixel - line * columns.outputs;
    i64 group = line / rows.outputs, row = line - group * rows.outputs;
    int planes = plan.planes - group * PLANES < PLANES ? plan.planes - group * PLANES : PLANES;
    const T* images = &element(x, plan.x_offset) + group * PLANES * read + channel;
    Real results[PLANES];
    i64 best[PLANES];
#pragma unroll
    for (int p = 0; p < PLANES; ++p) results[p] = POOLING == SUM ? 0 : bit_cast<f32>(0xff800000u), best[p] = -1;
#pragma unroll 1
    for (i64 i = row * rows.taps; i < (row + 1) * rows.taps; ++i) {
      if (row_indices[i] < 0) continue;
#pragma unroll 1
      for (i64 j = column * columns.taps; j < (column + 1) * columns.taps; ++j) {
        if (column_indices[j] < 0) continue;
        i64 position = (row_indices[i] * columns.inputs + column_indices[j]) * plan.channels;
#pragma unroll
        for (int p = 0; p < PLANES; ++p) {
          Real value = widen(images[position + (p < planes ? p * read : 0)]), &result = results[p];
          bool wins = result == result && !(value <= result);
          if (POOLING == SUM) result += row_weights[i] * column_weights[j] * value;
          else if (wins || (POOLING == ARGMAX && best[p] < 0)) result = value, best[p] = position + channel;
        }
      }
    }
    Real divisor = row_weights[rows.outputs * rows.taps + row] * column_weights[columns.outputs * columns.taps + column];
#pragma unroll
    for (int p = 0; p < PLANES; ++p) {
      i64 at = item + (group * (PLANES - 1) + p) * written;
      if (p < planes) write(at, POOLING == SUM ? results[p] / divisor : results[p], best[p]);
    }
  }
}
