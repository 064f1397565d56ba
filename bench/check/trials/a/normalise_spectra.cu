// Standard normal variate correction of near-infrared spectra: one block per spectrum.
#include <cmath>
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

constexpr int THREADS = 256;
constexpr int WARPS = THREADS / 32;

__device__ float block_sum(float value) {
  __shared__ float partial[WARPS];
  for (int offset = 16; offset > 0; offset /= 2) value += __shfl_xor_sync(0xffffffff, value, offset);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  float total = 0.0f;
  for (int w = 0; w < WARPS; w++) total += partial[w];
  return total;
}

__global__ void standardise(const float* spectra, float* corrected, int bands, bool fixed) {
  const float* row = spectra + blockIdx.x * bands;
  float sum = 0.0f;
  for (int b = threadIdx.x; b < bands; b += THREADS) sum += row[b];
  float mean = block_sum(sum) / bands;
  if (fixed) __syncthreads();

  float squares = 0.0f;
  for (int b = threadIdx.x; b < bands; b += THREADS) squares += (row[b] - mean) * (row[b] - mean);
  float scale = rsqrtf(block_sum(squares) / (bands - 1) + 1e-12f);

  for (int b = threadIdx.x; b < bands; b += THREADS) corrected[blockIdx.x * bands + b] = (row[b] - mean) * scale;
}

int main(int argc, char** argv) {
  const bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
  const int samples = 96, bands = 700;
  std::mt19937 rng(8);
  std::uniform_real_distribution<float> unit(0.0f, 1.0f);
  std::vector<float> host(samples * bands);
  for (int s = 0; s < samples; s++) {
    float baseline = unit(rng), gain = 0.5f + unit(rng);
    for (int b = 0; b < bands; b++)
      host[s * bands + b] = baseline + gain * expf(-(b - 420) * (b - 420) / 9000.0f) + 0.01f * unit(rng);
  }

  const size_t bytes = host.size() * sizeof(float);
  float *spectra, *corrected;
  CHECK(cudaMalloc(&spectra, bytes));
  CHECK(cudaMalloc(&corrected, bytes));
  CHECK(cudaMemcpy(spectra, host.data(), bytes, cudaMemcpyHostToDevice));
  standardise<<<samples, THREADS>>>(spectra, corrected, bands, fixed);
  CHECK(cudaGetLastError());
  CHECK(cudaMemcpy(host.data(), corrected, bytes, cudaMemcpyDeviceToHost));

  double peak = 0.0;
  for (int s = 0; s < samples; s++) peak += host[s * bands + 420];
  printf("mean corrected peak %.4f\n", peak / samples);
  CHECK(cudaFree(spectra));
  CHECK(cudaFree(corrected));
}
