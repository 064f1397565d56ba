// The stand-in Sanitizer API. Its GPU is the host, and runs the checker's real device code.
#define _GNU_SOURCE
#include "sanitizer.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../../../gpuwhy-capture/device/layout.h"

#define HELPER static inline
#define PATCH int
#define KERNEL static void
#define GRID_CONSTANT
#define IN_BLOCK static
#define ROLLED
#define KEEP_IN_MEMORY(value)
#define atomicAdd __sync_fetch_and_add
#define atomicOr __sync_fetch_and_or
#define atomicExch __sync_lock_test_and_set
#define atomicCAS __sync_val_compare_and_swap
#define atomicMin(place, value) (*(place) = (value) < *(place) ? (value) : *(place))
#define atomicMax(place, value) (*(place) = (value) > *(place) ? (value) : *(place))
#define __threadfence_system __sync_synchronize
#define __threadfence_block __sync_synchronize
#define __threadfence __sync_synchronize
#define __syncthreads()
#define __activemask() (blockDim.x < 32 ? (1u << blockDim.x) - 1 : ~0u)
#define __popc __builtin_popcount
static struct {
  u32 x, y, z;
} threadIdx, blockIdx, blockDim = {1, 1, 1}, gridDim = {1, 1, 1};
static u64 launches;
HELPER u32 smid(void) { return 0; }
HELPER u32 warpid(void) { return threadIdx.x / 32; }
HELPER u32 laneid(void) { return threadIdx.x % 32; }
HELPER u32 dynamic_smem_size(void) { return 0; }
HELPER u64 gridid(void) { return launches; }
HELPER int is_other_space(u64 address) { return 0; }
HELPER Cell load_cell(const Cell* from) { return *from; }

static u32 intruder;
static void (*intrusion)(unsigned);
void cut_in(unsigned thread, void (*body)(unsigned)) { intruder = thread, intrusion = body; }

HELPER void store_cell(Cell* to, Cell cell) {
  void (*body)(unsigned) = intrusion;
  u32 me = threadIdx.x;
  if (body) intrusion = NULL, body(threadIdx.x = intruder), threadIdx.x = me;
  *to = cell;
}

#define STAND_IN_HARDWARE
#include "../../../gpuwhy-capture/device/checker.cu"
#include "../../../gpuwhy-capture/device/scan.cu"

// Each block has one thread, which has no barrier to wait at.
void run_scan(unsigned blocks, unsigned rows, const Scan* scan) {
  gridDim.x = blocks, blockDim.x = 1, threadIdx.x = 0;
  for (blockIdx.y = 0; blockIdx.y < rows; blockIdx.y++)
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) scan_outputs(*scan);
  blockIdx.y = 0;
}

enum { CONTEXT = 77, MODULE = 88, BLOCK_ENTER = 1, BLOCK_EXIT = 2 };
static void (*callback)(void*, u32 domain, u32 id, const void* data);
static int (*patches[64])(u64 site, u64 pc, u64, u32, u32, const void*);
static u32 domains;
static u64 site;
static const char* running;

static u64 start_of(const char* kernel) {
  u64 hash = 0;
  while (*kernel) hash = mix(hash, *kernel++);
  return hash >> 32 << 16;
}

int sanitizerGetResultString(u32 code, const char** text) { return *text = "SANITIZER_ERROR_NOT_SUPPORTED", 0; }
int sanitizerSubscribe(u64* subscriber, void* function, void* data) { return callback = function, 0; }
int sanitizerEnableDomain(u32 on, u64 subscriber, u32 domain) { return domains |= on << domain, 0; }
int sanitizerAddPatches(const void* image, u64 context) { return 0; }
int sanitizerPatchInstructions(u32 kind, u64 module, const char* name) { return !(patches[kind] = dlsym(RTLD_DEFAULT, name)); }
int sanitizerPatchModule(u64 module) { return getenv("STAND_IN_REFUSES") != NULL; }
int sanitizerSetLaunchCallbackData(u64 launch, u64 function, u64 stream, u64 data) { return site = data, 0; }
int sanitizerGetFunctionPcAndSize(u64 module, const char* name, u64* pc, u64* bytes) { return *pc = start_of(name), 0; }
int sanitizerGetStreamHandle(u64 context, u64 stream, u64* handle) { return *handle = 100 + stream, 0; }
int sanitizerAlloc(u64 context, void** memory, size_t bytes) { return !(*memory = malloc(bytes)); }
int sanitizerAllocHost(u64 context, void** memory, size_t bytes) { return !(*memory = malloc(bytes)); }
int sanitizerFree(u64 context, void* memory) { return free(memory), 0; }
int sanitizerMemcpyHostToDeviceAsync(void* to, void* from, size_t bytes, u64 stream) { return memcpy(to, from, bytes), 0; }
int sanitizerMemcpyDeviceToHost(void* to, void* from, size_t bytes, u64 stream) { return memcpy(to, from, bytes), 0; }
int sanitizerMemset(void* to, int value, size_t bytes, u64 stream) { return memset(to, value, bytes), 0; }
int sanitizerStreamSynchronize(u64 stream) { return 0; }

// The API's structs are given as 8-byte words.
#define TELL(domain, id, ...) (domains >> domain & 1 ? callback(0, domain, id, (u64[24]){__VA_ARGS__}) : (void)0)
#define CALL(name, code, body)                  \
  TELL(2, 0, 0, (u64)name);                     \
  body;                                         \
  TELL(2, 0, 1, (u64)name, 0, (u64)&(u32){code})

void cudaLoadModule(const char* path) {
  static char cubin[1 << 20];
  TELL(3, 9, CONTEXT, MODULE, fread(cubin, 1, sizeof cubin, fopen(path, "rb")), (u64)cubin);
}

#define DRIVER_CALL(name, arguments, symbol, body)               \
  TELL(1, 0, 0, (u64)name, (u64)arguments, 0, (u64)symbol, CONTEXT); \
  body;                                                          \
  TELL(1, 0, 1, (u64)name, (u64)arguments, (u64) & (u32){0}, (u64)symbol, CONTEXT)

// Buffers lie end to end, as CUDA's do. With no event, the buffer is a graph's, and arrives as that is launched.
static char* allocate_by(const char* call, u32 event, size_t asked, size_t* bytes) {
  static char* next;
  if (!next) next = mmap(NULL, 1 << 24, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* start = event == 13 ? next + -(u64)next % 4096 : next;
  u64 arguments[2] = {(u64)&start, asked};
  DRIVER_CALL(call, arguments, 0, {
    *bytes = getenv("STAND_IN_KEEPS_SIZES") ? asked : arguments[1];
    next = start + (*bytes + 511) / 512 * 512;
    if (event) TELL(3, event, (u64)start, *bytes, CONTEXT, [5] = 102);
  });
  return start;
}

char* cudaAllocate(size_t bytes) { return allocate_by("cuMemAlloc_v2", 11, bytes, &bytes); }
char* cudaAllocatePinned(size_t bytes) { return allocate_by("cuMemHostAlloc", 13, bytes, &bytes); }
char* cudaAllocateFromPool(size_t bytes) { return allocate_by("cuMemAllocAsync_ptsz", 15, bytes, &bytes); }

char* cudaAllocateInGraph(size_t bytes) {
  char* start = allocate_by("cuMemAllocAsync", 0, bytes, &bytes);
  CALL("cudaGraphLaunch", 0, TELL(10, 6, CONTEXT, 2, 102); TELL(10, 4, [3] = 10, (u64)start, bytes, CONTEXT));
  return start;
}

void cudaAdopt(size_t start, size_t bytes) { CALL("cudaMalloc", 0, TELL(3, 11, start, bytes, CONTEXT)); }

void cudaCallDriver(const char* name, const size_t* arguments) { DRIVER_CALL(name, arguments, 0, ); }

void cudaCopy(const char* call, char* to, char* from, size_t bytes, size_t stream, u64 direction) {
  CALL(call, 0, TELL(6, 1, [1] = CONTEXT, [5] = 100 + stream, (u64)from, (u64)to, bytes, [14] = direction << 32 | 1));
}

void cudaUploadSlices(char* to, size_t stream) {
  u64 description[25] = {[10] = 2, [21] = 4}, arguments[] = {(u64)description};
  DRIVER_CALL("cuMemcpy3DAsync_v2", arguments, 0,
              TELL(6, 1, [1] = CONTEXT, [5] = 100 + stream, 8, (u64)to, 256, 64, 2, 2, 64, 64, 2ull << 32 | 1));
}

void cudaCreateStream(size_t stream) { cudaCallDriver("cuStreamCreate", (size_t[]){(size_t)&stream, 1}); }
void cudaWaitForEvent(size_t stream) { CALL("cudaStreamWaitEvent", 0, TELL(11, 4, 5, CONTEXT, stream, 100 + stream)); }

void cudaRelease(char* memory) { CALL("cudaFree", 0, TELL(3, 12, (u64)memory, 0, CONTEXT)); }

void cudaUpload(char* to, size_t bytes, size_t stream) {
  CALL("cudaMemcpyAsync", 0, TELL(6, 1, [1] = CONTEXT, [5] = 100 + stream, 8, (u64)to, bytes, [14] = 2ull << 32 | 1));
}

// From version 13.5 on, three callbacks with smaller structs surround a batch's copies. Nothing follows these in memory.
void cudaUploadInBatch(char* to, size_t bytes, size_t stream) {
  char* pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + 4096, 4096, PROT_NONE);
  void* small = memcpy(pages + 4096 - 24, (u64[]){CONTEXT, stream, 100 + stream}, 24);
  CALL("cudaMemcpyBatchAsync", 0, {
    callback(0, 6, 4, small);
    TELL(6, 2, [1] = CONTEXT, [5] = 100 + stream, 8, (u64)to, bytes, [14] = 2ull << 32 | 1);
    callback(0, 6, 3, small);
    callback(0, 6, 5, small);
  });
}

void cudaUseValue(char* address, int writes, size_t stream) {
  CALL("cuStreamBatchMemOp", 0, TELL(8, writes ? 1 : 2, CONTEXT, stream, 100 + stream, (u64)address));
}

void cudaOrder(size_t earlier, size_t later) {
  CALL("cudaEventRecord", 0, TELL(11, 3, 5, CONTEXT, earlier, 100 + earlier));
  cudaWaitForEvent(later);
}

void cudaFail(const char* name, uint32_t code) { CALL(name, code, ); }

void instruction(int kind, uint64_t offset, uint64_t first, uint32_t bytes, uint32_t flags) {
  if (patches[kind]) patches[kind](site, start_of(running) + offset, first, bytes, flags, NULL);
}

void store_word(uint64_t offset, void* to, uint32_t word) {
  if (patches[GLOBAL_ACCESS]) patches[GLOBAL_ACCESS](site, start_of(running) + offset, (u64)to, 4, WRITES, &word);
  memcpy(to, &word, 4);
}

static void run_threads(void (*body)(unsigned)) {
  for (blockIdx.x = 0; body && blockIdx.x < gridDim.x; blockIdx.x++) {
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) instruction(BLOCK_ENTER, 0, 0, 0, 0);
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
      body(blockIdx.x * blockDim.x + threadIdx.x), instruction(BLOCK_EXIT, 0, 0, 0, 0);
  }
}

void cudaRunGrid(const char* kernel, unsigned blocks, unsigned threads, size_t stream, void** values, void (*body)(unsigned)) {
  running = kernel, gridDim.x = blocks, blockDim.x = threads, site = 0, launches++;
  u64 arguments[8] = {[6] = (u64)values};
  DRIVER_CALL("cuLaunchKernel", arguments, kernel,
              TELL(5, 1, CONTEXT, 0, 100 + stream, MODULE, start_of(kernel), (u64)kernel, [7] = (u64)threads << 32, 1);
              run_threads(body));
}

static void (*unfinished)(unsigned);
static void finish(void) { run_threads(unfinished), unfinished = NULL; }

// The kernel gets no further unless someone waits for it.
void cudaRunAndReset(const char* kernel, unsigned threads, void (*body)(unsigned)) {
  cudaRunGrid(kernel, 1, threads, 2, NULL, NULL);
  unfinished = body, *(void (**)(void))dlsym(RTLD_DEFAULT, "on_context_wait") = finish;
  DRIVER_CALL("cuDevicePrimaryCtxReset_v2", NULL, 0, TELL(3, 4, CONTEXT));
  unfinished = NULL;
}

// As on a GPU, both kernels are given the data that was set last.
void cudaRunGraph(const char* first, void (*body)(unsigned), unsigned threads, const char* last) {
  gridDim.x = 1, blockDim.x = threads, launches++;
  CALL("cudaGraphLaunch", 0, {
    TELL(10, 6, CONTEXT, 2, 102);
    for (int node = 0; node < 2; node++) {
      const char* kernel = node ? last : first;
      TELL(10, 4, [4] = CONTEXT, 0, 102, MODULE, start_of(kernel), (u64)kernel, [11] = (u64)threads << 32, 1);
    }
    running = first;
    run_threads(body);
  });
}

void cudaRun(const char* kernel, unsigned threads, size_t stream, void (*body)(unsigned)) {
  cudaRunGrid(kernel, 1, threads, stream, NULL, body);
}
