// Blows dust around a closed room and maps where it gathers.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#define CHECK(call)                                                                   \
  do {                                                                                \
    cudaError_t status = (call);                                                      \
    if (status != cudaSuccess) {                                                      \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(status)); \
      exit(1);                                                                        \
    }                                                                                 \
  } while (0)

constexpr int CELLS = 48;
constexpr float ROOM = 6.0f;
constexpr float CELLS_PER_METRE = CELLS / ROOM;

__global__ void drift(float2* position, const float2* velocity, int n, float dt) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float2 p = position[i], v = velocity[i];
  p.x = fminf(fmaxf(p.x + v.x * dt, 0.0f), ROOM);
  p.y = fminf(fmaxf(p.y + v.y * dt, 0.0f), ROOM);
  position[i] = p;
}

__device__ int cell_of(float2 p, bool fixed) {
  int cx = (int)(p.x * CELLS_PER_METRE);
  int cy = (int)(p.y * CELLS_PER_METRE);
  if (fixed) {
    cx = min(cx, CELLS - 1);
    cy = min(cy, CELLS - 1);
  }
  return cy * CELLS + cx;
}

__global__ void deposit(const float2* position, int n, int* density, bool fixed) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  atomicAdd(&density[cell_of(position[i], fixed)], 1);
}

int main(int argc, char** argv) {
  const bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
  const int n = 20000, steps = 5;
  std::mt19937 rng(11);
  std::uniform_real_distribution<float> place(0.5f, ROOM - 0.5f);
  std::normal_distribution<float> speed(0.0f, 0.8f);
  std::vector<float2> p(n), v(n);
  for (int i = 0; i < n; i++) {
    p[i] = {place(rng), place(rng)};
    v[i] = {speed(rng), speed(rng)};
  }

  float2 *position, *velocity;
  int* density;
  CHECK(cudaMalloc(&position, n * sizeof(float2)));
  CHECK(cudaMalloc(&velocity, n * sizeof(float2)));
  CHECK(cudaMalloc(&density, CELLS * CELLS * sizeof(int)));
  CHECK(cudaMemcpy(position, p.data(), n * sizeof(float2), cudaMemcpyHostToDevice));
  CHECK(cudaMemcpy(velocity, v.data(), n * sizeof(float2), cudaMemcpyHostToDevice));
  CHECK(cudaMemset(density, 0, CELLS * CELLS * sizeof(int)));

  const int blocks = (n + 255) / 256;
  for (int step = 0; step < steps; step++) {
    drift<<<blocks, 256>>>(position, velocity, n, 0.1f);
    deposit<<<blocks, 256>>>(position, n, density, fixed);
  }
  CHECK(cudaGetLastError());

  std::vector<int> map(CELLS * CELLS);
  CHECK(cudaMemcpy(map.data(), density, map.size() * sizeof(int), cudaMemcpyDeviceToHost));
  int total = 0, peak = 0;
  for (int count : map) {
    total += count;
    if (count > peak) peak = count;
  }
  printf("%d samples, %d in the dustiest cell\n", total, peak);
  CHECK(cudaFree(position));
  CHECK(cudaFree(velocity));
  CHECK(cudaFree(density));
}
