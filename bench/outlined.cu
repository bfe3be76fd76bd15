// The kernels of examples/outlined, statement for statement, with the `int` and `__restrict__` of everyday CUDA C++.
// Each takes its inputs, its output, and then the extents that `outlined.py` gives it.

using In = const float* __restrict__;
using Out = float* __restrict__;

__device__ float warp_sum(float value) {
  for (int bit = 16; bit; bit /= 2) value += __shfl_xor_sync(~0u, value, bit);
  return value;
}

extern "C" __global__ void __launch_bounds__(256) add(In a, In b, Out c, int rows, int columns) {
  int i = blockIdx.y * 8 + threadIdx.y, j = blockIdx.x * 32 + threadIdx.x;
  if (i < rows && j < columns) c[i * columns + j] = a[i * columns + j] + b[i * columns + j];
}

extern "C" __global__ void __launch_bounds__(256) stencil(In x, Out y, int rows, int columns, int pitch) {
  int i = blockIdx.y * 8 + threadIdx.y, j = blockIdx.x * 32 + threadIdx.x;
  if (i >= rows || j >= columns) return;
  float north = x[i * pitch + j + 1], west = x[(i + 1) * pitch + j], centre = x[(i + 1) * pitch + j + 1];
  float east = x[(i + 1) * pitch + j + 2], south = x[(i + 2) * pitch + j + 1];
  y[i * columns + j] = fmaf(centre, -4.0f, (north + south) + (west + east));
}

extern "C" __global__ void __launch_bounds__(256) convolution(In x, In filter, Out y, int rows, int columns, int pitch) {
  int i = blockIdx.y * 8 + threadIdx.y, j = blockIdx.x * 32 + threadIdx.x;
  if (i < rows && j < columns)
    for (int p = 0; p < 5; p++)
      for (int q = 0; q < 5; q++) y[i * columns + j] += x[(i + p) * pitch + j + q] * filter[p * 5 + q];
}

extern "C" __global__ void __launch_bounds__(256) transpose(In x, Out y, int rows, int columns) {
  __shared__ float tile[32][33];
  int top = blockIdx.y * 32, left = blockIdx.x * 32;
  for (int step = 0; step < 32; step += 8) {
    int k = threadIdx.y + step, i = top + k, j = left + threadIdx.x;
    if (i < rows && j < columns) tile[k][threadIdx.x] = x[i * columns + j];
  }
  __syncthreads();
  for (int step = 0; step < 32; step += 8) {
    int k = threadIdx.y + step, i = top + threadIdx.x, j = left + k;
    if (i < rows && j < columns) y[j * rows + i] = tile[threadIdx.x][k];
  }
}

extern "C" __global__ void __launch_bounds__(256) matmul(In a, In b, Out c, int rows, int columns, int depth) {
  __shared__ float a_tile[16][16], b_tile[16][16];
  int tx = threadIdx.x, ty = threadIdx.y, i = blockIdx.y * 16 + ty, j = blockIdx.x * 16 + tx;
  float sum = 0;
  for (int first = 0; first < depth; first += 16) {
    float of_a = i < rows && first + tx < depth ? a[i * depth + first + tx] : 0;
    float of_b = first + ty < depth && j < columns ? b[(first + ty) * columns + j] : 0;
    a_tile[ty][tx] = of_a;
    b_tile[ty][tx] = of_b;
    __syncthreads();
    for (int k = 0; k < 16; k++) sum = fmaf(a_tile[ty][k], b_tile[k][tx], sum);
    __syncthreads();
  }
  if (i < rows && j < columns) c[i * columns + j] = sum;
}

extern "C" __global__ void __launch_bounds__(256) matvec(In a, In x, Out y, int rows, int columns) {
  int i = blockIdx.x * 8 + threadIdx.y;
  if (i < rows) {
    float sum = 0;
    for (int j = threadIdx.x; j < columns; j += 32) sum = fmaf(a[i * columns + j], x[j], sum);
    sum = warp_sum(sum);
    if (threadIdx.x == 0) y[i] = sum;
  }
}

extern "C" __global__ void __launch_bounds__(256) rms_norm(In x, Out y, int columns) {
  __shared__ float parts[8];
  int i = blockIdx.x, t = threadIdx.x, lane = t % 32;
  float sum = 0;
  for (int j = t; j < columns; j += 256) sum = fmaf(x[i * columns + j], x[i * columns + j], sum);
  sum = warp_sum(sum);
  if (lane == 0) parts[t / 32] = sum;
  __syncthreads();
  float scale = rsqrtf(warp_sum(lane < 8 ? parts[lane] : 0) / columns);
  for (int j = t; j < columns; j += 256) y[i * columns + j] = x[i * columns + j] * scale;
}
