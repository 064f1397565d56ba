// Three profiled parts. The first ends just after a kernel's second launch, which is the one that gets stall samples.
#include <cuda_profiler_api.h>

__global__ void count_up(int* counts) { counts[blockIdx.x * 256 + threadIdx.x] += 3; }

int main() {
    constexpr int COUNT = 1 << 26;
    int* counts;
    cudaMalloc(&counts, COUNT * sizeof(int));
    for (int part = 0; part < 3; part++) {
        cudaProfilerStart();
        count_up<<<COUNT / 256, 256>>>(counts);
        count_up<<<COUNT / 256, 256>>>(counts);
        cudaDeviceSynchronize();
        cudaProfilerStop();
    }
}
