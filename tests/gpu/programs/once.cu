// One launch that changes memory in place, so that running it again would show.
#include <cstdio>

__global__ void count_up(int* counts) { counts[blockIdx.x * 256 + threadIdx.x] += 3; }

int main() {
    constexpr int COUNT = 1 << 26;
    int *counts, ends[2];
    cudaMalloc(&counts, COUNT * sizeof(int));
    cudaMemset(counts, 0, COUNT * sizeof(int));
    count_up<<<COUNT / 256, 256>>>(counts);
    cudaMemcpy(ends, counts, sizeof(int), cudaMemcpyDeviceToHost);
    cudaMemcpy(ends + 1, counts + COUNT - 1, sizeof(int), cudaMemcpyDeviceToHost);
    printf("%d %d\n", ends[0], ends[1]);
}
