// More planted errors, and correct programs that tempt a checker into a false alarm. The conventions are bugs.cu's.
// Usage: more_bugs CASE
#include <cuda_pipeline.h>
#include <dlfcn.h>

#include <functional>
#include <map>

#include "common.cuh"

__device__ float table[32];

__global__ void count_into(int* bins, int offset) {
  atomicAdd(&bins[threadIdx.x + offset], 1);  // BUG atomic_past_end
}

__global__ void raise_table(int n) {
  _Pragma("unroll 1") for (int i = threadIdx.x; i < n; i += 32) table[i] = 1;  // BUG variable_past_end
}

__global__ void copy_vectors(float4* out, const float4* in) {
  out[threadIdx.x] = in[threadIdx.x];  // BUG vector_past_end, vector_misaligned
}

__global__ void pick(float* out, int index) {
  float own[128];
  for (int i = 0; i < 128; i++) own[i] = out[i];
  own[index] = 0;  // BUG local_past_end
  out[threadIdx.x] = own[unsigned(out[1]) % 128];
}

__global__ void scale(float* data, int n) {
  if (threadIdx.x >= n) return;
  data[threadIdx.x] *= 2;  // BUG into_neighbour, managed_into_neighbour, async_after_free, pool_past_end, graph_past_end, managed_past_end, mapped_past_end, half_written, half_of_words
}

__global__ void half_barrier(float* data) {
  __shared__ float tile[64];
  tile[threadIdx.x] = data[threadIdx.x];
  if (data[threadIdx.x] >= 0 && threadIdx.x < 32) __syncthreads();  // BUG divergent_barrier
  data[threadIdx.x] = tile[threadIdx.x];
}

template <bool Sync>
__global__ void warp_sum(float* data) {
  __shared__ volatile float sums[32];
  sums[threadIdx.x] = data[threadIdx.x];
  __syncwarp();
  for (int step = 16; step > 0; step /= 2) {
    if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];  // BUG warp_race
    if (Sync) __syncwarp();
  }
  if (threadIdx.x == 0) data[0] = sums[0];
}

// A float's atomicAdd in shared memory is a loop that begins with a plain load.
template <bool Before, bool After>
__global__ void tally(float* out) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;  // BUG cleared_late
  if (Before) __syncthreads();
  atomicAdd(&total, out[threadIdx.x] + 1);  // BUG cleared_late, summed_early
  if (After) __syncthreads();
  out[threadIdx.x] = total;  // BUG summed_early
}

__global__ void stage(float* out, const float* in) {
  extern __shared__ float tile[];
  __pipeline_memcpy_async(&tile[4 * threadIdx.x], &in[4 * threadIdx.x], 16);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = tile[255 - threadIdx.x] + table[threadIdx.x % 32];
}

__global__ void use_the_heap(float* out) {
  float* own = static_cast<float*>(malloc(64));
  for (int i = 0; i < 16; i++) own[i] = out[i];
  if (own[int(out[0]) % 16] < 0) printf("negative\n");
  free(own);
}

// Launches what `body` puts into the stream as a graph, twice.
void as_graph(cudaStream_t stream, const std::function<void()>& body) {
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  body();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&runnable, graph, 0));
  for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(runnable, stream));
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaGraphExecDestroy(runnable));
}

int main(int argc, char** argv) {
  std::string name = argc > 1 ? argv[1] : "";
  // This launch loads the module.
  if (name == "clean_variable" || name == "variable_past_end") raise_table<<<1, 32>>>(name[0] == 'c' ? 32 : 33);
  float *a = device_floats(1040), *b = device_floats(1040), *c = nullptr, host[256] = {};
  cudaStream_t one, two, blocking;
  CHECK(cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking));
  CHECK(cudaStreamCreate(&blocking));
  auto vectors = [](float* data) { return reinterpret_cast<float4*>(data); };
  auto from_pool = [&](int n) {
    CHECK(cudaMallocAsync(&c, 400, one));
    CHECK(cudaMemsetAsync(c, 0, 400, one));
    scale<<<1, 128, 0, one>>>(c, n);
    CHECK(cudaFreeAsync(c, one));
  };
  auto managed = [&](int n) {
    CHECK(cudaMallocManaged(&c, 400));
    memset(c, 0, 400);
    scale<<<1, 128>>>(c, n);
    cudaFree(c);
  };
  auto mapped = [&](int n) {
    CHECK(cudaHostAlloc(&c, 400, cudaHostAllocMapped));
    memset(c, 0, 400);
    scale<<<1, 128>>>(c, n);
    cudaDeviceSynchronize();
    cudaFreeHost(c);
  };
  auto after_memset = [&](int bytes) {
    CHECK(cudaMalloc(&c, 512));
    CHECK(cudaMemset(c, 0, bytes));
    scale<<<1, 128>>>(c, 128);
    CHECK(cudaFree(c));
  };
  auto after_words = [&](size_t words) {
    // The runtime has no such memset.
    auto fill = (int (*)(float*, unsigned, size_t))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemsetD32_v2");
    CHECK(cudaMalloc(&c, 512));
    CHECK(cudaError_t(fill(c, 0x3f800000, words)));
    scale<<<1, 128>>>(c, 128);
    CHECK(cudaFree(c));
  };
  auto beside_another = [&](int n, int offset) {
    float *first = device_floats(1024), *second = device_floats(1024);
    scale<<<1, 512>>>(first, n);
    cudaMemcpy(first + offset, host, 1024, cudaMemcpyHostToDevice);  // BUG copy_into_padding
    CHECK(cudaFree(first));
    CHECK(cudaFree(second));
  };
  auto managed_beside_another = [&](int n, int offset) {
    float *first, *second;
    CHECK(cudaMallocManaged(&first, 1024));
    CHECK(cudaMallocManaged(&second, 1024));
    cudaMemset(first + offset, 0, 1024);  // BUG memset_into_padding
    scale<<<1, 512>>>(first, n);
    CHECK(cudaFree(first));
    CHECK(cudaFree(second));
  };
  std::map<std::string, std::function<void()>> cases = {
      {"atomic_past_end", [&] { count_into<<<1, 256>>>(reinterpret_cast<int*>(a), 5); }},
      {"vector_past_end", [&] { copy_vectors<<<1, 64>>>(vectors(a), vectors(b + 8)); }},
      {"vector_misaligned", [&] { copy_vectors<<<1, 32>>>(vectors(a), vectors(b + 2)); }},
      {"local_past_end", [&] { pick<<<1, 1>>>(a, 130); }},
      {"pool_past_end", [&] { from_pool(101); }},
      {"async_after_free", [&] { from_pool(100), scale<<<1, 128, 0, one>>>(c, 100); }},
      {"graph_past_end", [&] { as_graph(one, [&] { scale<<<1, 512, 0, one>>>(a, 261); }); }},
      {"managed_past_end", [&] { managed(101); }},
      {"mapped_past_end", [&] { mapped(101); }},
      {"variable_past_end", [] {}},
      {"clean_variable", [] { raise_table<<<1, 32>>>(32); }},
      {"half_written", [&] { after_memset(256); }},
      {"half_of_words", [&] { after_words(64); }},
      {"copy_past_end", [&] {
         cudaMemcpy(a + 8, host, 1024, cudaMemcpyHostToDevice);  // BUG copy_past_end
         puts("copied");  // A last call would be a jump, and leave no frame to name.
       }},
      {"into_neighbour", [&] { beside_another(257, 0); }},
      {"copy_into_padding", [&] { beside_another(256, 2); }},
      {"managed_into_neighbour", [&] { managed_beside_another(257, 0); }},
      {"memset_into_padding", [&] { managed_beside_another(256, 2); }},
      {"cleared_late", [&] { tally<false, true><<<1, 128>>>(a); }},
      {"summed_early", [&] { tally<true, false><<<1, 128>>>(a); }},
      {"early_total", [&] {
         count_into<<<1, 128, 0, one>>>(reinterpret_cast<int*>(a), 0);
         CHECK(cudaMemcpyAsync(host, a, 4, cudaMemcpyDeviceToHost, two));  // BUG early_total
       }},
      {"divergent_barrier", [&] { half_barrier<<<1, 64>>>(a); }},
      {"warp_race", [&] { warp_sum<false><<<1, 32>>>(a); }},
      {"two_writers", [&] {
         scale<<<1, 128, 0, one>>>(a, 128);
         scale<<<1, 128, 0, two>>>(a + 127, 128);  // BUG two_writers
         CHECK(cudaGetLastError());
       }},
      {"clean_memory", [&] {
         from_pool(100), managed(100), mapped(100), after_memset(512), after_words(128), beside_another(256, 0);
         managed_beside_another(256, 0);
         CHECK(cudaMalloc(&c, 1024));
         CHECK(cudaMemset2D(c, 256, 0, 256, 4));
         CHECK(cudaMemcpyToSymbol(table, host, 128));
         stage<<<1, 64, 1024>>>(a, c);
         CHECK(cudaMemcpy(host, c, 1024, cudaMemcpyDeviceToHost));
         CHECK(cudaFree(c));
         pick<<<1, 1>>>(a, 127);
         use_the_heap<<<1, 4>>>(b);
         warp_sum<true><<<1, 32>>>(a);
         tally<true, true><<<1, 128>>>(a);
       }},
      {"clean_graph", [&] { as_graph(one, [&] { from_pool(100), scale<<<1, 128, 0, one>>>(a, 128); }); }},
      {"clean_streams", [&] {
         // Halves of one buffer, a wait on the host, and the default stream's own order.
         scale<<<1, 128, 0, one>>>(a, 128);
         scale<<<1, 128, 0, two>>>(a + 128, 128);
         CHECK(cudaStreamSynchronize(one));
         scale<<<1, 128, 0, two>>>(a, 128);
         scale<<<1, 128>>>(b, 128);
         scale<<<1, 128, 0, blocking>>>(b, 128);
         CHECK(cudaMemcpy(host, b, 1024, cudaMemcpyDeviceToHost));
       }},
  };
  if (!cases.count(name)) return fprintf(stderr, "no such case: %s\n", name.c_str()), 2;
  cases[name]();
  printf("%s: %s\n", name.c_str(), cudaGetErrorName(cudaDeviceSynchronize()));
  cudaFree(a);
  cudaFree(b);
}
