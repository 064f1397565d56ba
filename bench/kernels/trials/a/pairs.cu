// Kernels from a simulation toolbox, most in two versions. Prints each one's time and how far the versions differ.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                                                   \
  do {                                                                                \
    cudaError_t status = (call);                                                      \
    if (status != cudaSuccess) {                                                      \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(status)); \
      exit(1);                                                                        \
    }                                                                                 \
  } while (0)

constexpr int N = 1 << 25;

// Evaluates an easing curve, given by its Bezier control values, at every time.
constexpr int MAX_POINTS = 16;
__constant__ float control[MAX_POINTS];

__global__ void ease_curve(const float* times, float* out, int points) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float t = times[i];
  float p[MAX_POINTS];
  for (int k = 0; k < points; k++) p[k] = control[k];
  for (int level = points - 1; level > 0; level--)
    for (int k = 0; k < level; k++)
      p[k] += t * (p[k + 1] - p[k]);
  out[i] = p[0];
}

__global__ void ease_curve_v2(const float* times, float* out) {
  constexpr int points = 12;
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float t = times[i];
  float p[points];
#pragma unroll
  for (int k = 0; k < points; k++) p[k] = control[k];
#pragma unroll
  for (int level = points - 1; level > 0; level--)
#pragma unroll
    for (int k = 0; k < level; k++) p[k] += t * (p[k + 1] - p[k]);
  out[i] = p[0];
}

// Smooths short traces with a forward and a backward exponential filter.
constexpr int TRACES = 128, SAMPLES = 32;

__global__ void smooth_traces(const float* __restrict__ in, float* __restrict__ out, int length, float alpha) {
  __shared__ float tile[TRACES][SAMPLES];
  int base = blockIdx.x * TRACES * SAMPLES;
#pragma unroll
  for (int k = 0; k < SAMPLES; k++) {
    unsigned at = k * TRACES + threadIdx.x;
    tile[at / SAMPLES][at % SAMPLES] = in[base + at];
  }
  __syncthreads();
  float* trace = tile[threadIdx.x];
  float y = trace[0];
  for (int s = 1; s < length; s++) trace[s] = y += alpha * (trace[s] - y);
  for (int s = length - 2; s >= 0; s--) trace[s] = y += alpha * (trace[s] - y);
  __syncthreads();
#pragma unroll
  for (int k = 0; k < SAMPLES; k++) {
    unsigned at = k * TRACES + threadIdx.x;
    out[base + at] = tile[at / SAMPLES][at % SAMPLES];
  }
}

__global__ void smooth_traces_v2(const float* __restrict__ in, float* __restrict__ out, int length, float alpha) {
  __shared__ float tile[TRACES][SAMPLES + 1];
  int base = blockIdx.x * TRACES * SAMPLES;
#pragma unroll
  for (int k = 0; k < SAMPLES; k++) {
    unsigned at = k * TRACES + threadIdx.x;
    tile[at / SAMPLES][at % SAMPLES] = in[base + at];
  }
  __syncthreads();
  float* trace = tile[threadIdx.x];
  float y = trace[0];
  for (int s = 1; s < length; s++) trace[s] = y += alpha * (trace[s] - y);
  for (int s = length - 2; s >= 0; s--) trace[s] = y += alpha * (trace[s] - y);
  __syncthreads();
#pragma unroll
  for (int k = 0; k < SAMPLES; k++) {
    unsigned at = k * TRACES + threadIdx.x;
    out[base + at] = tile[at / SAMPLES][at % SAMPLES];
  }
}

// Releases each sample from a displacement and follows it under each of four laws of motion.
__device__ __forceinline__ float settle(int law, float x, int steps) {
  const float dt = 0.01f;
  float v = 0.0f;
  if (law == 0) {
    for (int s = 0; s < steps; s++) {
      v -= dt * (x + 0.2f * v);
      x += dt * v;
    }
  } else if (law == 1) {
    for (int s = 0; s < steps; s++) {
      v -= dt * x * (1.0f + x * x);
      x += dt * v;
    }
  } else if (law == 2) {
    for (int s = 0; s < steps; s++) {
      v += dt * ((1.0f - x * x) * v - x);
      x += dt * v;
    }
  } else {
    for (int s = 0; s < steps; s++) {
      v -= dt * (x + v * fabsf(v));
      x += dt * v;
    }
  }
  return x;
}

__global__ void release_springs(const float* start, float* out, int steps) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int sample = i / 4, law = i % 4;
  out[4 * sample + law] = settle(law, start[sample], steps);
}

__global__ void release_springs_v2(const float* start, float* out, int steps) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int sample = i / 128 * 32 + i % 32, law = i / 32 % 4;
  out[4 * sample + law] = settle(law, start[sample], steps);
}

// Grows a fish stock under a constant fishing effort.
__global__ void grow_stock(const float* start, float* out, int weeks, float effort) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float stock = start[i];
  for (int w = 0; w < weeks; w++) {
    float births = 0.04 * stock * (1.0 - stock);
    float landed = effort * stock;
    stock += births - 0.9 * landed;
  }
  out[i] = stock;
}

__global__ void grow_stock_v2(const float* start, float* out, int weeks, float effort) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float stock = start[i];
  for (int w = 0; w < weeks; w++) {
    float births = 0.04f * stock * (1.0f - stock);
    float landed = effort * stock;
    stock += births - 0.9f * landed;
  }
  out[i] = stock;
}

// Interpolates between two fields.
__global__ void blend_fields(const float4* __restrict__ a, const float4* __restrict__ b, float4* __restrict__ out,
                             float t) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float4 p = a[i], q = b[i];
  out[i] = {p.x + t * (q.x - p.x), p.y + t * (q.y - p.y), p.z + t * (q.z - p.z), p.w + t * (q.w - p.w)};
}

// Iterates the quadratic map from four starting points a thread.
__global__ void iterate_map(const float4* __restrict__ start, float4* __restrict__ out, int rounds, float c) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float4 z = start[i];
#pragma unroll 1
  for (int r = 0; r < rounds; r++) {
#pragma unroll
    for (int k = 0; k < 64; k++) z = {fmaf(z.x, z.x, c), fmaf(z.y, z.y, c), fmaf(z.z, z.z, c), fmaf(z.w, z.w, c)};
  }
  out[i] = z;
}

__global__ void fill_uniform(float* out, unsigned seed) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x, h = (i + seed) * 2654435761u;
  h = (h ^ h >> 15) * 2246822519u;
  out[i] = (h >> 8) * (1.0f / (1 << 24));
}

template <typename Launch>
void run(const char* name, Launch launch) {
  cudaEvent_t begin, end;
  CHECK(cudaEventCreate(&begin));
  CHECK(cudaEventCreate(&end));
  launch();
  CHECK(cudaEventRecord(begin));
  for (int k = 0; k < 3; k++) launch();
  CHECK(cudaEventRecord(end));
  CHECK(cudaGetLastError());
  CHECK(cudaEventSynchronize(end));
  float ms;
  CHECK(cudaEventElapsedTime(&ms, begin, end));
  printf("%-20s %8.1f us\n", name, ms * 1000.0f / 3);
  CHECK(cudaEventDestroy(begin));
  CHECK(cudaEventDestroy(end));
}

void compare(const float* first, const float* second) {
  const int n = 1 << 16;
  std::vector<float> a(n), b(n);
  CHECK(cudaMemcpy(a.data(), first, n * sizeof(float), cudaMemcpyDeviceToHost));
  CHECK(cudaMemcpy(b.data(), second, n * sizeof(float), cudaMemcpyDeviceToHost));
  float worst = 0.0f;
  for (int i = 0; i < n; i++) worst = std::max(worst, fabsf(a[i] - b[i]));
  printf("  largest difference %g\n", worst);
}

int main() {
  float *x, *y, *first, *second;
  for (float** buffer : {&x, &y, &first, &second}) CHECK(cudaMalloc(buffer, N * sizeof(float)));
  fill_uniform<<<N / 256, 256>>>(x, 1);
  fill_uniform<<<N / 256, 256>>>(y, N);
  float curve[MAX_POINTS];
  for (int k = 0; k < MAX_POINTS; k++) curve[k] = 1.0f - expf(-0.4f * k) * cosf(1.1f * k);
  CHECK(cudaMemcpyToSymbol(control, curve, sizeof(curve)));

  const int frames = 3 << 22;
  run("ease_curve", [&] { ease_curve<<<frames / 256, 256>>>(x, first, 12); });
  run("ease_curve_v2", [&] { ease_curve_v2<<<frames / 256, 256>>>(x, second); });
  compare(first, second);

  const int tiles = N / (TRACES * SAMPLES);
  run("smooth_traces", [&] { smooth_traces<<<tiles, TRACES>>>(x, first, SAMPLES, 0.3f); });
  run("smooth_traces_v2", [&] { smooth_traces_v2<<<tiles, TRACES>>>(x, second, SAMPLES, 0.3f); });
  compare(first, second);

  const int springs = 1 << 21;
  run("release_springs", [&] { release_springs<<<springs / 256, 256>>>(x, first, 400); });
  run("release_springs_v2", [&] { release_springs_v2<<<springs / 256, 256>>>(x, second, 400); });
  compare(first, second);

  const int stocks = 1 << 21;
  run("grow_stock", [&] { grow_stock<<<stocks / 256, 256>>>(x, first, 260, 0.015f); });
  run("grow_stock_v2", [&] { grow_stock_v2<<<stocks / 256, 256>>>(x, second, 260, 0.015f); });
  compare(first, second);

  run("blend_fields", [&] { blend_fields<<<N / 4 / 256, 256>>>((float4*)x, (float4*)y, (float4*)first, 0.25f); });
  run("iterate_map", [&] { iterate_map<<<132 * 64, 256>>>((float4*)x, (float4*)first, 24, -1.4f); });

  for (float* buffer : {x, y, first, second}) CHECK(cudaFree(buffer));
}
