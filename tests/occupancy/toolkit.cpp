// Prints the CUDA toolkit's own answers for many launches: architecture, threads, registers, shared bytes, blocks.
#include <cuda_occupancy.h>

#include <cstdio>
#include <random>

int main() {
  // The compute capability, and an SM's threads and KiB of shared memory, from CUDA's guide and libcu++.
  const int chips[][3] = {{70, 2048, 96},   {72, 2048, 96},   {75, 1024, 64},   {80, 2048, 164},  {86, 1536, 100},
                          {87, 1536, 164},  {89, 1536, 100},  {90, 2048, 228},  {100, 2048, 228}, {101, 1536, 228},
                          {103, 2048, 228}, {110, 1536, 228}, {120, 1536, 100}, {121, 1536, 100}, {88, 1536, 100},
                          {107, 1024, 228}};
  std::mt19937 random(1);
  for (auto [sm, threads_per_sm, shared_kib] : chips) {
    cudaOccDeviceProp device;
    device.computeMajor = sm / 10, device.computeMinor = sm % 10, device.numSms = 1, device.warpSize = 32;
    device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = threads_per_sm;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536;
    device.sharedMemPerBlock = 48 * 1024, device.sharedMemPerMultiprocessor = shared_kib * 1024;
    device.reservedSharedMemPerBlock = sm >= 80 ? 1024 : 0;
    device.sharedMemPerBlockOptin = shared_kib * 1024 - device.reservedSharedMemPerBlock;
    for (int launch = 0; launch < 20000; launch++) {
      int threads = 1 + random() % (1024 >> launch % 3), registers = 1 + random() % (255 >> launch % 4);
      int shared = launch % 5 ? random() % ((shared_kib + 2) * 1024 >> launch % 7) : 0;
      cudaOccFuncAttributes kernel;
      kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers, kernel.numBlockBarriers = 1;
      kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = device.sharedMemPerBlockOptin;
      cudaOccDeviceState state;
      cudaOccResult result;
      if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, shared)) return 1;
      printf("%d %d %d %d %d\n", sm, threads, registers, shared, result.activeBlocksPerMultiprocessor);
    }
  }
}
