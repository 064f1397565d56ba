// Races in global memory and with the host, NaNs, shuffles, and bulk and 3D copies. The conventions are bugs.cu's.
// Usage: races CASE. The bulk copies need sm_90.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_fp16.h>
#include <dlfcn.h>

#include <functional>
#include <map>

#include "common.cuh"

#define DRIVER(name) reinterpret_cast<decltype(&name)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

constexpr int BLOCKS = 16, THREADS = 256, COUNT = BLOCKS * THREADS, BYTES = 4 * COUNT;

__device__ int index_in_grid() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void add_up(const float* in, float* total) {
  *total += in[index_in_grid()];  // BUG lost_update
}

__global__ void clear_and_add(const float* in, float* total) {
  if (index_in_grid() == 0) *total = 0;  // BUG cleared_in_kernel
  atomicAdd(total, in[index_in_grid()]);  // BUG cleared_in_kernel
}

template <bool Sync>
__global__ void reverse_rows(float* data) {
  float value = data[blockIdx.x * THREADS + THREADS - 1 - threadIdx.x];  // BUG reversed_in_place
  if (Sync) __syncthreads();
  data[index_in_grid()] = value;  // BUG reversed_in_place
}

// The last block to end adds up what the others have left.
__global__ void add_up_last(const float* in, float* parts, unsigned* ended) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    parts[blockIdx.x] = in[index_in_grid()];
    __threadfence();
    is_last = atomicInc(ended, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && threadIdx.x == 33)
    for (int block = 1; block < gridDim.x; block++) parts[0] += parts[block];
}

__global__ void add_under_lock(float* total, int* lock) {
  if (threadIdx.x != 0) return;
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
  *total += 1;
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void reverse_in_grid(float* data) {
  float value = data[COUNT - 1 - index_in_grid()];
  cooperative_groups::this_grid().sync();
  data[index_in_grid()] = value;
}

// Its lanes sync in pairs, so their counts of syncs differ.
__global__ void hand_over(float* data) {
  __shared__ volatile float box;
  if (threadIdx.x < 2) __syncwarp(0b011);
  if (threadIdx.x == 0) box = data[0];
  if (threadIdx.x == 0 || threadIdx.x == 2) __syncwarp(0b101);
  if (threadIdx.x == 2) data[1] = box;
}

template <int First>
__global__ void sum_lanes(float* data, int lanes) {
  if (threadIdx.x >= lanes) return;
  unsigned mask = (1u << lanes) - 1;
  float sum = data[threadIdx.x];
#pragma unroll
  for (int by = First; by > 0; by /= 2) sum += __shfl_down_sync(mask, sum, by);  // BUG partial_sum
  if (threadIdx.x == 0) data[0] = sum;
}

__global__ void narrow(const float* in, __half* out, int* none, float scale) {
  none[index_in_grid()] = -1;
  out[index_in_grid()] = in[index_in_grid()] * scale;  // BUG half_overflow
}

__global__ void centre(const __half* in, float* out) {
  out[index_in_grid()] = float(in[index_in_grid()]) - float(in[index_in_grid() ^ 1]);
}

__global__ void store_in_bulk(float* to) {
#if __CUDA_ARCH__ >= 900
  __shared__ alignas(16) float tile[256];
  tile[threadIdx.x] = 1;
  asm volatile("fence.proxy.async.shared::cta;");
  __syncthreads();
  if (threadIdx.x != 0) return;
  unsigned from = __cvta_generic_to_shared(tile);
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 1024;" ::"l"(to), "r"(from));  // BUG bulk_past_end
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
#endif
}

__global__ void transpose_rows(float* data) {
  __shared__ float tile[16][16];
  tile[threadIdx.x / 16][threadIdx.x % 16] = data[index_in_grid()];
  __syncthreads();
  data[index_in_grid()] = tile[threadIdx.x % 16][threadIdx.x / 16];
}

__global__ void twice(float* data) {
  data[index_in_grid()] *= 2;  // BUG unfilled_slice
}

__global__ void store_late(float* to) {
  for (long long start = clock64(); clock64() - start < 200000000;) continue;
  *to = 1;  // BUG before_reset, before_release
}

__global__ void await_flag(volatile int* flag) {
  while (!*flag) continue;
}

int main(int argc, char** argv) {
  std::string name = argc > 1 ? argv[1] : "";
  float *a = device_floats(BYTES), *b = device_floats(BYTES), *pinned, *one;
  int* words;
  CHECK(cudaMalloc(&words, BYTES));
  CHECK(cudaMemset(words, 0, BYTES));
  CHECK(cudaMallocHost(&one, 4));
  CHECK(cudaMallocHost(&pinned, BYTES));
  memset(pinned, 0, BYTES);
  cudaStream_t first, second;
  cudaEvent_t done;
  CHECK(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  CHECK(cudaEventCreate(&done));
  CHECK(cudaDeviceSynchronize());
  auto upload = [&](bool waits) {
    CHECK(cudaMemcpyAsync(a, pinned, BYTES, cudaMemcpyHostToDevice, first));
    CHECK(cudaEventRecord(done, first));
    if (waits) CHECK(cudaEventSynchronize(done));
    pinned[100] = 1;  // BUG refilled_early
  };
  auto download = [&](bool waits) {
    CHECK(cudaMemcpyAsync(one, a, 4, cudaMemcpyDeviceToHost, first));
    while (waits && cudaStreamQuery(first) == cudaErrorNotReady) {}
    printf("%g\n", *one);  // BUG printed_early
  };
  auto in_half = [&](float scale) {
    narrow<<<BLOCKS, THREADS>>>(a, reinterpret_cast<__half*>(b), words, scale);
    centre<<<BLOCKS, THREADS>>>(reinterpret_cast<__half*>(b), a);
  };
  auto describe = [&](cuuint64_t rows) {
    alignas(64) CUtensorMap map;
    cuuint64_t sizes[] = {64, rows}, strides[] = {256};
    cuuint32_t box[] = {16, 16}, steps[] = {1, 1};
    auto encode = DRIVER(cuTensorMapEncodeTiled);
    printf("%d\n", encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, a, sizes, strides, box, steps, {}, {}, {}, {}));  // BUG map_past_end
  };
  // Fills 8 rows, from `row` on, of each of the 4 slices of 16 rows.
  auto fill_slices = [&](float* to, int row, cudaStream_t stream) {
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = make_cudaPitchedPtr(b, 256, 256, 8), copy.dstPtr = make_cudaPitchedPtr(to, 256, 256, 16);
    copy.dstPos = make_cudaPos(0, row, 0), copy.extent = make_cudaExtent(256, 8, 4), copy.kind = cudaMemcpyDeviceToDevice;
    CHECK(cudaMemcpy3DAsync(&copy, stream));
  };
  auto in_slices = [&](bool fills_all) {
    float* volume;
    CHECK(cudaMalloc(&volume, BYTES));
    fill_slices(volume, 0, first);
    if (fills_all) fill_slices(volume, 8, second);
    CHECK(cudaDeviceSynchronize());
    twice<<<4, THREADS>>>(volume + (fills_all ? 3072 : 0));
    CHECK(cudaFree(volume));
  };
  std::map<std::string, std::function<void()>> cases = {
      {"lost_update", [&] { add_up<<<BLOCKS, THREADS>>>(a, b); }},
      {"cleared_in_kernel", [&] { clear_and_add<<<BLOCKS, THREADS>>>(a, b); }},
      {"reversed_in_place", [&] { reverse_rows<false><<<BLOCKS, THREADS>>>(a); }},
      {"partial_sum", [&] { sum_lanes<16><<<1, 32>>>(a, 20); }},
      {"half_overflow", [&] { in_half(1e6f); }},
      {"bulk_past_end", [&] { store_in_bulk<<<1, THREADS>>>(a + COUNT - 252); }},
      {"map_past_end", [&] { describe(65); }},
      {"refilled_early", [&] { upload(false); }},
      {"printed_early", [&] { download(false); }},
      {"unfilled_slice", [&] { in_slices(false); }},
      {"clean_kernels", [&] {
         reverse_rows<true><<<BLOCKS, THREADS>>>(a);
         add_up_last<<<BLOCKS, THREADS>>>(a, b, reinterpret_cast<unsigned*>(words));
         add_under_lock<<<BLOCKS, THREADS>>>(b, words + 1);
         void* arguments[] = {&a};
         CHECK(cudaLaunchCooperativeKernel(reinterpret_cast<void*>(reverse_in_grid), BLOCKS, THREADS, arguments));
         hand_over<<<1, 32>>>(a);
         sum_lanes<8><<<1, 32>>>(a, 16);
         store_in_bulk<<<1, THREADS>>>(a + COUNT - 256);
         describe(64);
       }},
      {"clean_graph", [&] {
         cudaGraph_t graph;
         cudaGraphExec_t runnable;
         CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
         // Each uses what other threads of the one before have written. The last has the least shared memory.
         for (int i = 0; i < 2; i++) transpose_rows<<<BLOCKS, THREADS, 0, first>>>(a);
         for (int i = 0; i < 2; i++) twice<<<BLOCKS / 2, THREADS, 0, first>>>(a + 1000 * i);
         CHECK(cudaStreamEndCapture(first, &graph));
         CHECK(cudaGraphInstantiate(&runnable, graph, 0));
         for (int i = 0; i < 2; i++) CHECK(cudaGraphLaunch(runnable, first));
       }},
      {"before_reset", [&] { store_late<<<1, 1>>>(a + COUNT), cudaDeviceReset(); }},
      {"before_release", [&] {
         store_late<<<1, 1>>>(a + COUNT);
         DRIVER(cuDevicePrimaryCtxRelease_v2)(0);
         exit(0);
       }},
      {"saved_early", [&] {
         FILE* file = tmpfile();
         CHECK(cudaMemcpyAsync(pinned, a, BYTES, cudaMemcpyDeviceToHost, first));
         if (fwrite(pinned, BYTES, 1, file) != 1) exit(3);  // BUG saved_early
       }},
      {"waits_for_host", [&] {
         volatile int* flag = reinterpret_cast<int*>(pinned);
         await_flag<<<1, 1>>>(flag);
         *flag = 1;
       }},
      {"clean_half", [&] { in_half(1); }},
      {"clean_copies", [&] { upload(true), download(true), in_slices(true); }},
      {"clean_peer", [&] {
         twice<<<BLOCKS, THREADS, 0, first>>>(a);
         CHECK(cudaMemcpyPeer(b, 0, a, 0, BYTES));
         twice<<<BLOCKS, THREADS, 0, second>>>(b);
       }},
      {"clean_context_event", [&] {
#if CUDA_VERSION >= 12050
         CUcontext context;
         twice<<<BLOCKS, THREADS, 0, first>>>(a);
         DRIVER(cuCtxGetCurrent)(&context);
         CHECK(cudaError_t(DRIVER(cuCtxRecordEvent)(context, done)));
         CHECK(cudaStreamWaitEvent(second, done));
         twice<<<BLOCKS, THREADS, 0, second>>>(a);
#endif
       }},
  };
  if (!cases.count(name)) return fprintf(stderr, "no such case: %s\n", name.c_str()), 2;
  cases[name]();
  printf("%s: %s\n", name.c_str(), cudaGetErrorName(cudaDeviceSynchronize()));
}
