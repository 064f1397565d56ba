// A stand-in for the CUDA driver and CUPTI, so that tests can load the real injected library with no GPU.
// It copies the behaviour that the recorder relies on, as seen on an H100.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { DRIVER = 1, RUNTIME = 2, RESOURCE = 3 };
enum { COPY = 1, MEMSET = 2, RUNTIME_CALL = 5, KERNEL = 10, PEER_COPY = 22, ALLOCATION = 49, GRAPH = 51 };
#define NEVER UINT64_MAX
// Where every `__device__` variable lies.
#define VARIABLE (1ull << 39)

typedef struct {
  int kind;
  const char* name;
  uint64_t start, end, bytes;
  uint32_t stream, correlation, graph, node, copies, is_download;
} Work;

// What a kernel's handle points at.
typedef struct {
  const char* name;
  uint64_t duration_ns;
} Kernel;

// How CUPTI hears from the driver.
typedef struct {
  void (*call)(int domain, const char* name, int is_exit, const void* arguments, int* result, const char* symbol,
               uint32_t correlation);
  void (*resource)(int id, uint64_t node, uint64_t original_node);
  void (*work)(Work work);
  void (*failure)(void);
} Listener;

extern Listener* stand_in_listener;
// They start again when CUPTI is finalised.
extern _Atomic uint32_t stand_in_correlations;
extern int stand_in_are_graphs_broken;
uint64_t stand_in_now(void);

// What the test program calls in place of the CUDA runtime. A stream or an event is a small number.
int cuInit(unsigned flags);
void launch(const char* kernel, uint64_t duration_ns, size_t stream);
void launch_graph(int nodes, uint64_t last_node_ns, size_t stream);
void capture_launch(const char* kernel, size_t stream);
void copy(int kind, uint64_t bytes, size_t stream);
void instantiate_graph(void);
// The GPU has 1 GiB. The result is CUDA's error.
int allocate(uint64_t bytes);
void record_event(size_t event, size_t stream);
void wait_for_event(size_t event, size_t stream);
int synchronize(void);
void fault(void);
void profiler(int start);
void copy_batch(uint32_t copies, uint64_t bytes, size_t stream);
// In a green context, unless that is 0.
void create_stream(size_t stream, size_t green_context);
// Any other call of the driver's, with its arguments as 8-byte words.
void call_driver(const char* name, size_t first, size_t second, size_t third, size_t fourth);

// `host`, `gpu`, `sharing` or `sole` starts a profiler of the program's own, and `stop` or `stop-v2` says what it saw.
void own_profiler(const char* what);

// And in place of NCCL, which talks to its profiler plugin in this version of the interface.
void nccl_init(int version, int rank, int ranks);
void nccl_all_reduce(size_t floats, uint64_t duration_ns, int is_bytes);
void nccl_exchange(size_t floats, int peer);
