// Summarises the base qualities of a sequencing run, given as FASTQ quality strings.
#include <algorithm>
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

constexpr int PHRED_OFFSET = 33;
constexpr int SCORES = 64;

__global__ void count_scores(const char* quality, int n, unsigned* counts, bool fixed) {
  __shared__ unsigned local[SCORES];
  for (int s = threadIdx.x; s < SCORES; s += blockDim.x) local[s] = 0;
  __syncthreads();

  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    int score = quality[i] - PHRED_OFFSET;
    if (fixed) score = min(score, SCORES - 1);
    atomicAdd(&local[score], 1u);
  }
  __syncthreads();

  for (int s = threadIdx.x; s < SCORES; s += blockDim.x) atomicAdd(&counts[s], local[s]);
}

std::vector<char> simulate_run(int reads, int length) {
  std::mt19937 rng(3);
  std::normal_distribution<float> noise(0.0f, 7.0f);
  std::vector<char> quality;
  for (int r = 0; r < reads; r++) {
    int passes = 3 + rng() % 10;
    for (int b = 0; b < length; b++) {
      int score = (int)(14.0f + 3.2f * passes + noise(rng));
      quality.push_back((char)std::clamp(score + PHRED_OFFSET, (int)'!', (int)'~'));
    }
  }
  return quality;
}

int main(int argc, char** argv) {
  const bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
  std::vector<char> run = simulate_run(120, 900);
  const int n = (int)run.size();

  char* quality;
  unsigned* counts;
  CHECK(cudaMalloc(&quality, n));
  CHECK(cudaMalloc(&counts, SCORES * sizeof(unsigned)));
  CHECK(cudaMemcpy(quality, run.data(), n, cudaMemcpyHostToDevice));
  CHECK(cudaMemset(counts, 0, SCORES * sizeof(unsigned)));
  count_scores<<<48, 256>>>(quality, n, counts, fixed);
  CHECK(cudaGetLastError());

  unsigned result[SCORES];
  CHECK(cudaMemcpy(result, counts, sizeof(result), cudaMemcpyDeviceToHost));
  unsigned total = 0, good = 0;
  for (int s = 0; s < SCORES; s++) {
    total += result[s];
    if (s >= 30) good += result[s];
  }
  printf("%u bases, %.2f%% at Q30 or better\n", total, 100.0 * good / total);
  CHECK(cudaFree(quality));
  CHECK(cudaFree(counts));
}
