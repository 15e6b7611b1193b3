// Softmax along the rows of a dense matrix, with one block for each row.
template <class Combine>
__device__ float across_block(float value, Combine combine) {
  __shared__ float warps[32];
  for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(0xffffffff, value, step));
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = warps[0];
  for (int warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, warps[warp]);
  return value;
}

extern "C" __global__ void softmax(const float* x, float* out, long long length) {
  x += blockIdx.x * length;
  out += blockIdx.x * length;
  float largest = -INFINITY, total = 0;
  for (long long i = threadIdx.x; i < length; i += blockDim.x) largest = fmaxf(largest, x[i]);
  largest = across_block(largest, [](float a, float b) { return fmaxf(a, b); });
  for (long long i = threadIdx.x; i < length; i += blockDim.x) total += expf(x[i] - largest);
  total = across_block(total, [](float a, float b) { return a + b; });
  for (long long i = threadIdx.x; i < length; i += blockDim.x) out[i] = expf(x[i] - largest) / total;
}
