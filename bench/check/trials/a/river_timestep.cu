// Finds the largest stable time step of a shallow-water river model as a flood rises.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define CHECK(call)                                                                   \
  do {                                                                                \
    cudaError_t status = (call);                                                      \
    if (status != cudaSuccess) {                                                      \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(status)); \
      exit(1);                                                                        \
    }                                                                                 \
  } while (0)

constexpr float GRAVITY = 9.81f, COURANT = 0.45f, LONGEST_STEP = 60.0f;

struct Reach {
  float length, depth, velocity;
};

__device__ float warp_min(float value) {
  for (int offset = 16; offset > 0; offset /= 2)
    value = fminf(value, __shfl_down_sync(0xffffffff, value, offset));
  return value;
}

__global__ void stable_step(const Reach* reaches, int n, float rise, float* step, bool fixed) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (!fixed && i >= n) return;
  float dt = LONGEST_STEP;
  if (i < n) {
    Reach r = reaches[i];
    dt = COURANT * r.length / (fabsf(r.velocity) + sqrtf(GRAVITY * (r.depth + rise)));
  }
  dt = warp_min(dt);
  // Positive floats order as their bits do.
  if (threadIdx.x % 32 == 0) atomicMin((int*)step, __float_as_int(dt));
}

int main(int argc, char** argv) {
  const bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
  const int n = 7500;
  std::vector<Reach> river(n);
  for (int i = 0; i < n; i++)
    river[i] = {40.0f + 15.0f * sinf(0.013f * i), 2.0f + 0.0004f * i, 1.1f + 0.5f * cosf(0.021f * i)};

  Reach* reaches;
  float* step;
  CHECK(cudaMalloc(&reaches, n * sizeof(Reach)));
  CHECK(cudaMalloc(&step, sizeof(float)));
  CHECK(cudaMemcpy(reaches, river.data(), n * sizeof(Reach), cudaMemcpyHostToDevice));

  for (float rise : {0.0f, 0.5f, 1.5f}) {
    float dt = LONGEST_STEP;
    CHECK(cudaMemcpy(step, &dt, sizeof(float), cudaMemcpyHostToDevice));
    stable_step<<<(n + 127) / 128, 128>>>(reaches, n, rise, step, fixed);
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpy(&dt, step, sizeof(float), cudaMemcpyDeviceToHost));
    printf("rise %.1f m: dt %.4f s\n", rise, dt);
  }
  CHECK(cudaFree(reaches));
  CHECK(cudaFree(step));
}
