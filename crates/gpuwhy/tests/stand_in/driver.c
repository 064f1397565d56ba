// The stand-in libcuda: a GPU whose work takes real time, and a runtime that reports each call to CUPTI.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stand_in.h"

enum { OUT_OF_MEMORY = 2, STREAMS = 64, DEFAULT_STREAM = 7, NO_DEVICE = 100, ILLEGAL_ADDRESS = 700 };

Listener* stand_in_listener;
static _Atomic uint64_t busy_until[STREAMS];
_Atomic uint32_t stand_in_correlations;
int stand_in_are_graphs_broken;
static int sticky_error;
static uint32_t captured_nodes;

uint64_t stand_in_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

int cuInit(unsigned flags) {
  const char* path = getenv("CUDA_INJECTION64_PATH");
  if (getenv("STAND_IN_NO_GPU")) return NO_DEVICE;
  if (path && !((int (*)(void))dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))()) return 999;
  if (stand_in_listener) stand_in_listener->resource(1, 0, 0);
  return flags;
}

int cuDriverGetVersion(int* version) {
  int result = 0, correlation = stand_in_listener ? ++stand_in_correlations : 0;
  for (int is_exit = 0; is_exit < 2 && stand_in_listener; is_exit++)
    stand_in_listener->call(DRIVER, "cuDriverGetVersion", is_exit, &version, &result, NULL, correlation);
  return *version = 13000, 0;
}

int cuGetErrorName(int code, const char** name) { return *name = "CUDA_ERROR_NO_DEVICE", code != NO_DEVICE; }
int cuStreamIsCapturing(size_t stream, int* status) { return *status = stream == 9, 0; }
int cuCtxPushCurrent_v2(size_t context) { return 0; }
int cuCtxPopCurrent_v2(size_t* context) { return 0; }
int cuStreamGetFlags(size_t stream, unsigned* flags) { return *flags = stream != 5, 0; }
int cuDevicePrimaryCtxRetain(size_t* context, int device) { return *context = 0xc0, device; }
int cuDevicePrimaryCtxRelease_v2(int device) { return device; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGetName(char* name, int size, int device) { return snprintf(name, size, "%s", getenv("STAND_IN_NAME") ?: "Stand-in GPU"), device; }
int cuDeviceGetUuid_v2(char* uuid, int device) { return memset(uuid, 0xab, 16), device; }
int cuDeviceGetPCIBusId(char* id, int size, int device) { return snprintf(id, size, "FFFF:FF:00.0"), device; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { return *bytes = 1 << 30, device; }
int cuDeviceGetAttribute(int* value, int attribute, int device) { return *value = attribute == 75 ? 9 : 0, device; }

typedef struct {
  const char *runtime, *driver, *symbol;
  size_t arguments[8];
  uint32_t correlation;
  int result;
} Call;

static void report(Call* call, int domain, int is_exit) {
  const char* name = domain == DRIVER ? call->driver : call->runtime;
  if (stand_in_listener && name)
    stand_in_listener->call(domain, name, is_exit, call->arguments, &call->result, call->symbol, call->correlation);
}

static void enter(Call* call) {
  call->correlation = stand_in_listener ? ++stand_in_correlations : 0;
  report(call, RUNTIME, 0);
  report(call, DRIVER, 0);
}

static int leave(Call* call) {
  report(call, DRIVER, 1);
  report(call, RUNTIME, 1);
  return call->result;
}

static void submit(Call* call, Work work, uint64_t duration_ns, size_t stream) {
  work.stream = stream ? stream : DEFAULT_STREAM;
  work.correlation = call->correlation;
  uint64_t now = stand_in_now(), free_at = busy_until[work.stream];
  work.start = now > free_at ? now : free_at;
  work.end = busy_until[work.stream] = work.start == NEVER || duration_ns == NEVER ? NEVER : work.start + duration_ns;
  if (stand_in_listener) stand_in_listener->work(work);
}

void launch(const char* kernel, uint64_t duration_ns, size_t stream) {
  Call call = {"cudaLaunchKernel_v7000", "cuLaunchKernel", kernel, .arguments = {[5] = stream}};
  enter(&call);
  submit(&call, (Work){KERNEL, .name = kernel}, duration_ns, stream);
  leave(&call);
}

void capture_launch(const char* kernel, size_t stream) {
  Call call = {"cudaLaunchKernel_v7000", "cuLaunchKernel", kernel, .arguments = {[5] = stream}};
  enter(&call);
  if (stand_in_listener) stand_in_listener->resource(13, 1ull << 32 | captured_nodes++, 0);
  leave(&call);
}

// Graph 1 is the one captured, and graph 2 its copy that runs. A node's handle is its id.
void instantiate_graph(void) {
  for (uint64_t node = 0; node < captured_nodes && stand_in_listener; node++) {
    stand_in_listener->resource(13, 2ull << 32 | node, 0);
    stand_in_listener->resource(20, 2ull << 32 | node, 1ull << 32 | node);
  }
}

void launch_graph(int nodes, uint64_t last_node_ns, size_t stream) {
  Call call = {"cudaGraphLaunch_v10000", "cuGraphLaunch", .arguments = {[1] = stream}};
  if (stand_in_are_graphs_broken) fault();
  enter(&call);
  for (int node = 0; node < nodes; node++)
    submit(&call, (Work){KERNEL, .name = "node", .graph = 2, .node = node}, node + 1 < nodes ? 100 : last_node_ns, stream);
  leave(&call);
}

void copy(int kind, uint64_t bytes, size_t stream) {
  Call call = {"cudaMemcpyAsync_v3020", "cuMemcpyAsync", .arguments = {[3] = stream}};
  if (kind == MEMSET) call.runtime = "cudaMemsetAsync_v3020", call.driver = "cuMemsetD8Async";
  enter(&call);
  submit(&call, (Work){kind, .bytes = bytes}, bytes / 10, stream);
  leave(&call);
}

void download(uint64_t bytes) {
  Call call = {"cudaMemcpyAsync_v3020", "cuMemcpyAsync"};
  enter(&call);
  submit(&call, (Work){COPY, .bytes = bytes, .is_download = 1}, bytes / 10, 0);
  leave(&call);
}

// A context takes 50 MiB.
uint64_t stand_in_own_bytes = 50 << 20;
static uint64_t others_bytes;
static uint32_t allocations;

// As another process would.
void take_memory(uint64_t bytes) { others_bytes += bytes; }

int cuMemGetInfo_v2(uint64_t* free_bytes, uint64_t* total_bytes) {
  return *total_bytes = 1 << 30, *free_bytes = *total_bytes - stand_in_own_bytes - others_bytes, 0;
}

int allocate(uint64_t bytes) {
  Call call = {"cudaMalloc_v3020", "cuMemAlloc_v2", .arguments = {[1] = bytes}};
  enter(&call);
  if (stand_in_own_bytes + others_bytes + bytes > 1 << 30) return call.result = OUT_OF_MEMORY, leave(&call);
  stand_in_own_bytes += bytes;
  Work work = {ALLOCATION, .start = stand_in_now(), .bytes = bytes, .correlation = call.correlation, .node = allocations++};
  if (stand_in_listener) stand_in_listener->work(work);
  return leave(&call);
}

void record_event(size_t event, size_t stream) {
  Call call = {"cudaEventRecord_v3020", "cuEventRecord", .arguments = {event, stream}};
  enter(&call);
  leave(&call);
}

void wait_for_event(size_t event, size_t stream) {
  Call call = {"cudaStreamWaitEvent_v3020", "cuStreamWaitEvent", .arguments = {stream, event}};
  enter(&call);
  leave(&call);
}

void call_driver(const char* name, size_t first, size_t second, size_t third, size_t fourth) {
  Call call = {.driver = name, .arguments = {first, second, third, fourth}};
  enter(&call);
  leave(&call);
}

void create_stream(size_t stream, size_t green_context) {
  enum { NON_BLOCKING = 1 };
  if (stand_in_listener) stand_in_listener->resource(3, stream, 0);
  call_driver(green_context ? "cuGreenCtxStreamCreate" : "cuStreamCreate", (size_t)&stream, green_context ?: NON_BLOCKING, 0, 0);
}

void copy_batch(uint32_t copies, uint64_t bytes, size_t stream) {
  Call call = {.driver = "cuMemcpyBatchAsync_v2", .arguments = {[7] = stream}};
  enter(&call);
  submit(&call, (Work){COPY, .bytes = bytes, .copies = copies}, bytes / 10, stream);
  leave(&call);
}

static void wait_for_streams(void) {
  for (int stream = 0; stream < STREAMS && !sticky_error; stream++)
    while (stand_in_now() < busy_until[stream]) usleep(100);
}

void (*on_context_wait)(void);

int cuCtxSynchronize(void) {
  if (on_context_wait) on_context_wait();
  return wait_for_streams(), 0;
}

int synchronize(void) {
  Call call = {"cudaDeviceSynchronize_v3020", "cuCtxSynchronize", .result = sticky_error};
  enter(&call);
  wait_for_streams();
  return leave(&call);
}

void fault(void) { sticky_error = ILLEGAL_ADDRESS; }

void profiler(int start) {
  Call call = {"cudaProfilerStop_v4000", "cuProfilerStop", .symbol = NULL};
  if (start) call.runtime = "cudaProfilerStart_v4000", call.driver = "cuProfilerStart";
  enter(&call);
  leave(&call);
}

int cuModuleGetGlobal_v2(uint64_t* address, uint64_t* bytes, size_t module, const char* name) {
  // Only the main thread has a context.
  return *address = VARIABLE, *bytes = 128, syscall(SYS_gettid) == getpid() ? 0 : 201;
}

// nancheck's kernel is a function of the stand-in Sanitizer API's.
int cuCtxGetCurrent(size_t* context) { return *context = 77, 0; }
int cuCtxSetCurrent(size_t context) { return 0; }
int cuModuleLoadData(size_t* module, const char* text) { return *module = 1, 0; }
int cuModuleUnload(size_t module) { return 0; }
int cuMemAlloc_v2(size_t* address, size_t bytes) { return *address = 0x7000, allocate(bytes); }
int cuMemFree_v2(size_t address) { return 0; }

// The Python package's kernel empties the L2 cache, which a test's own kernels then fill.
int stand_in_is_cache_cold;
static void empty_cache(void) { stand_in_is_cache_cold = 1, launch("gpuwhy_empty_l2", 60000, 0); }

int cuModuleGetFunction(void** function, size_t module, const char* name) {
  return !(*function = strcmp(name, "gpuwhy_empty_l2") ? dlsym(RTLD_DEFAULT, "run_scan") : empty_cache);
}

int cuLaunchKernel(void (*function)(unsigned, unsigned, void*), unsigned x, unsigned y, unsigned z, unsigned threads_x,
                   unsigned threads_y, unsigned threads_z, unsigned shared, size_t stream, void** arguments, void* extra) {
  return function(x, y, arguments[0]), 0;
}

// What `gpuwhy watch` hooks and asks. As in the real driver, a look-up need not give the exported function.
static int launch_configured(const unsigned* grid, Kernel* kernel) { return launch(kernel->name, kernel->duration_ns, 0), 0; }
static int replay(size_t graph, size_t stream) { return launch_graph(graph, 100, stream), 0; }
static __thread uint32_t outer_correlation;

static int wait_for_stream(size_t stream) {
  Call call = {NULL, "cuCtxSynchronize", .result = sticky_error, .correlation = outer_correlation};
  report(&call, DRIVER, 0);
  wait_for_streams();
  return leave(&call);
}

// The runtime's callbacks lie outside the function that it has fetched from the driver, and so outside any hook.
int wait_in_runtime(int (*fetched)(size_t)) {
  Call call = {"cudaDeviceSynchronize_v3020"};
  enter(&call);
  outer_correlation = call.correlation;
  call.result = fetched(0);
  return leave(&call);
}

int cuLaunchKernelEx(const unsigned* grid, Kernel* kernel) { return launch_configured(grid, kernel); }
int cuStreamSynchronize(size_t stream) { return wait_for_stream(stream); }
int cuFuncGetName(const char** name, Kernel* kernel) { return *name = kernel->name, 0; }
int cuCtxGetDevice(int* device) { return *device = 0, 0; }
int cuGraphGetNodes(size_t graph, void* nodes, size_t* count) { return *count = graph, 0; }

int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags, void* status) {
  const char* names[] = {"cuLaunchKernelEx", "cuGraphLaunch", "cuStreamSynchronize", "cuMemAlloc"};
  void* functions[] = {launch_configured, replay, wait_for_stream, cuMemAlloc_v2};
  for (int index = 0; index < 4; index++)
    if (!strcmp(name, names[index])) return *function = functions[index], 0;
  return *function = NULL, 0;
}
