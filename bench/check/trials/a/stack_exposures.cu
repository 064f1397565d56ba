// Averages a night's telescope exposures, reading the next frame while the GPU works on the last.
#include <cstdint>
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

constexpr int PIXELS = 512 * 512, FRAMES = 10, SLOTS = 2;
constexpr float BIAS = 100.0f;

__global__ void accumulate(const uint16_t* frame, float* stack, float weight) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < PIXELS) stack[i] += weight * (frame[i] - BIAS);
}

std::vector<uint16_t> open_archive() {
  std::vector<uint16_t> archive((size_t)FRAMES * PIXELS);
  uint32_t state = 1;
  for (size_t i = 0; i < archive.size(); i++) {
    state = state * 1664525u + 1013904223u;
    archive[i] = (uint16_t)(400 + 25 * (i / PIXELS) + (state >> 26));
  }
  return archive;
}

void read_frame(const std::vector<uint16_t>& archive, int index, uint16_t* into) {
  memcpy(into, &archive[(size_t)index * PIXELS], PIXELS * sizeof(uint16_t));
}

int main(int argc, char** argv) {
  const bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
  const std::vector<uint16_t> archive = open_archive();
  const size_t bytes = PIXELS * sizeof(uint16_t);

  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  uint16_t *staging[SLOTS], *frame[SLOTS];
  cudaEvent_t uploaded[SLOTS];
  for (int s = 0; s < SLOTS; s++) {
    CHECK(cudaMallocHost(&staging[s], bytes));
    CHECK(cudaMalloc(&frame[s], bytes));
    CHECK(cudaEventCreateWithFlags(&uploaded[s], cudaEventDisableTiming));
  }
  float* stack;
  CHECK(cudaMalloc(&stack, PIXELS * sizeof(float)));
  CHECK(cudaMemsetAsync(stack, 0, PIXELS * sizeof(float), stream));

  for (int f = 0; f < FRAMES; f++) {
    int s = f % SLOTS;
    if (f >= SLOTS) {
      if (fixed)
        CHECK(cudaEventSynchronize(uploaded[s]));
      else
        CHECK(cudaStreamWaitEvent(stream, uploaded[s]));
    }
    read_frame(archive, f, staging[s]);
    CHECK(cudaMemcpyAsync(frame[s], staging[s], bytes, cudaMemcpyHostToDevice, stream));
    CHECK(cudaEventRecord(uploaded[s], stream));
    accumulate<<<PIXELS / 256, 256, 0, stream>>>(frame[s], stack, 1.0f / FRAMES);
  }
  CHECK(cudaGetLastError());
  CHECK(cudaStreamSynchronize(stream));

  std::vector<float> image(PIXELS);
  CHECK(cudaMemcpy(image.data(), stack, PIXELS * sizeof(float), cudaMemcpyDeviceToHost));
  double sky = 0.0;
  for (float value : image) sky += value;
  printf("sky level %.3f\n", sky / PIXELS);

  for (int s = 0; s < SLOTS; s++) {
    CHECK(cudaFreeHost(staging[s]));
    CHECK(cudaFree(frame[s]));
    CHECK(cudaEventDestroy(uploaded[s]));
  }
  CHECK(cudaFree(stack));
  CHECK(cudaStreamDestroy(stream));
}
