// Pooling and interpolation: one thread for each element of out[plane, row, column, channel].

struct Resampling {
  i64 size, channels, x_offset, out_offset;
  struct { i64 inputs, outputs, taps; } rows, columns;
};

enum Pooling { SUM, MAX, ARGMAX };

// Each axis has a table of indices[output][tap], and one of weights[output][tap] followed by divisors[output].
template <Pooling POOLING, class T, class Real, class Widen, class Write>
INLINE void resample(const Resampling& plan, const T* x, const i64* row_indices, const Real* row_weights,
                     const i64* column_indices, const Real* column_weights, Widen widen, Write write) {
  auto rows = plan.rows, columns = plan.columns;
  GRID_STRIDE(item, plan.size) {
    i64 pixel = item / plan.channels, channel = item - pixel * plan.channels;
    i64 line = pixel / columns.outputs, column = pixel - line * columns.outputs;
    i64 plane = line / rows.outputs, row = line - plane * rows.outputs;
    const T* image = &element(x, plan.x_offset) + plane * rows.inputs * columns.inputs * plan.channels + channel;
    Real result = POOLING == SUM ? 0 : bit_cast<f32>(0xff800000u);
    i64 best = -1;
    for (i64 i = row * rows.taps; i < (row + 1) * rows.taps; ++i) {
      if (row_indices[i] < 0) continue;
      for (i64 j = column * columns.taps; j < (column + 1) * columns.taps; ++j) {
        if (column_indices[j] < 0) continue;
        i64 position = row_indices[i] * columns.inputs + column_indices[j];
        Real value = widen(image[position * plan.channels]);
        if (POOLING == SUM) result += row_weights[i] * column_weights[j] * value;
        else if (best < 0 || (result == result && !(value <= result))) result = value, best = position;
      }
    }
    if (POOLING == SUM) {
      result /= row_weights[rows.outputs * rows.taps + row] * column_weights[columns.outputs * columns.taps + column];
    }
    write(item, result, best * plan.channels + channel * (best >= 0));
  }
}
