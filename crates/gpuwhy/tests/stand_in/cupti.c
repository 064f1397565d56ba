// The stand-in libcupti. Like the real one, it keeps a buffer until all its work has finished, completes records
// in place when flushed, and returns unfinished ones without times only when forced. Once its unversioned interface
// or its `_v2` one has been used, it refuses the other until it is finalised.
// With STAND_IN_LOSES_TIMES set, only a forced flush returns anything, and no record has times: a GPU fault does
// that when times are kept in device memory.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

enum { RECORD_BYTES = 216, INVALID_PARAMETER = 1, NOT_COMPATIBLE = 14, ALREADY_SUBSCRIBED = 39, IDS = 32, STATE = 6 };

static const char* const names[][IDS] = {
    [DRIVER] = {"INVALID", "cuLaunchKernel", "cuGraphLaunch", "cuMemcpyAsync", "cuMemsetD8Async", "cuMemAlloc_v2",
                "cuEventRecord", "cuStreamWaitEvent", "cuCtxSynchronize", "cuProfilerStart", "cuProfilerStop",
                "cuStreamWriteValue32_v2", "cuStreamWaitValue64_v2", "cuStreamBatchMemOp_v2", "cuStreamCreate",
                "cuGreenCtxStreamCreate", "cuCtxRecordEvent", "cuGreenCtxRecordEvent", "cuGreenCtxWaitEvent",
                "cuSignalExternalSemaphoresAsync", "cuWaitExternalSemaphoresAsync", "cuLaunchHostFunc",
                "cuStreamAddCallback", "cuMemcpyBatchAsync_v2", "cuDriverGetVersion", "cuMemHostAlloc"},
    [RUNTIME] = {"INVALID", "cudaLaunchKernel_v7000", "cudaGraphLaunch_v10000", "cudaMemcpyAsync_v3020",
                 "cudaMemsetAsync_v3020", "cudaMalloc_v3020", "cudaEventRecord_v3020", "cudaStreamWaitEvent_v3020",
                 "cudaDeviceSynchronize_v3020", "cudaProfilerStart_v4000", "cudaProfilerStop_v4000"},
};

typedef struct Buffer {
  uint8_t* bytes;
  size_t capacity, records;
  Work* work;
  struct Buffer* next;
} Buffer;

typedef struct {
  void (*callback)(void*, int, int, const void*);
  void (*request)(uint8_t**, size_t*, size_t*);
  void (*complete)();
  _Atomic char callbacks[8][IDS], kinds[64];
  Buffer* buffers;
  size_t dropped;
} Client;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
// The unversioned interface serves the first.
static Client clients[2];
static int interface, allows_several, has_traced_graph;
static uint8_t attributes[16];
static uint64_t (*clock_of_calls)(void) = stand_in_now;

#define EACH(client) for (Client* client = clients; client < clients + 2; client++)
#define USE(version) if ((interface = interface ?: version) != version) return NOT_COMPATIBLE
#define PUT(type, offset, value) (*(type*)(record + offset) = (value))

static void fill(uint8_t* record, const Work* work, int is_timed) {
  PUT(uint64_t, 16, is_timed ? work->start : 0), PUT(uint64_t, 24, is_timed ? work->end : 0);
  if (work->kind == KERNEL) {
    PUT(uint16_t, 6, 32), PUT(uint32_t, 48, work->stream), PUT(uint32_t, 92, work->correlation);
    for (int axis = 0; axis < 6; axis++) PUT(uint32_t, 52 + 4 * axis, axis + 1);
    PUT(uint32_t, 76, 1024), PUT(const char*, 104, work->name), PUT(uint32_t, 156, work->graph);
    PUT(uint64_t, 144, (uint64_t)work->graph << 32 | work->node);
  } else if (work->kind == ALLOCATION) {
    PUT(uint32_t, 4, 1), PUT(uint32_t, 8, 3), PUT(uint32_t, 12, work->correlation);
    PUT(uint64_t, 16, 0x7000 + work->node), PUT(uint64_t, 24, work->bytes), PUT(uint64_t, 32, work->start);
  } else if (work->kind == PEER_COPY) {
    PUT(uint8_t, 5, 3), PUT(uint8_t, 6, 3), PUT(uint64_t, 8, work->bytes), PUT(uint32_t, 40, work->stream);
    PUT(uint32_t, 52, 1), PUT(uint32_t, 60, work->correlation);
  } else if (work->kind == RUNTIME_CALL) {
    PUT(uint64_t, 8, work->start), PUT(uint64_t, 16, work->start);
  } else {
    PUT(uint8_t, 4, work->is_download ? 2 : 1), PUT(uint64_t, 8, work->bytes);
    PUT(uint8_t, 5 + work->is_download, 1), PUT(uint8_t, 6 - work->is_download, 3);
    PUT(uint32_t, 40, work->stream), PUT(uint32_t, 44, work->correlation), PUT(uint32_t, 76, 10), PUT(uint32_t, 80, 2);
    PUT(uint64_t, 88, work->copies ?: 1);
  }
  __atomic_store_n((uint32_t*)record, work->kind, __ATOMIC_RELEASE);
}

static void deliver(Client* client, int is_forced, int only_full) {
  int loses_times = getenv("STAND_IN_LOSES_TIMES") != NULL;
  uint64_t now = stand_in_now();
  for (Buffer **link = &client->buffers, *buffer; (buffer = *link);) {
    size_t done = 0, bytes = buffer->capacity * RECORD_BYTES;
    for (size_t index = 0; index < buffer->records; index++) {
      uint8_t* record = buffer->bytes + index * RECORD_BYTES;
      int is_timed = buffer->work[index].end <= now && !loses_times;
      if (!*(uint32_t*)record && (is_timed || is_forced)) fill(record, &buffer->work[index], is_timed);
      done += *(uint32_t*)record != 0;
    }
    if (done < buffer->records || (only_full && done < buffer->capacity)) {
      link = &buffer->next;
      continue;
    }
    *link = buffer->next;
    if (interface == 2) client->complete(buffer->bytes, bytes, done * RECORD_BYTES, NULL);
    else client->complete(NULL, 0, buffer->bytes, bytes, done * RECORD_BYTES);
    free(buffer->work), free(buffer);
  }
}

static void add_record(Client* client, Work work) {
  if (!client->buffers || client->buffers->records == client->buffers->capacity) {
    uint8_t* bytes;
    size_t size, most;
    client->request(&bytes, &size, &most);
    if (bytes) {
      deliver(client, 0, 1);
      Buffer* buffer = malloc(sizeof(Buffer));
      *buffer = (Buffer){bytes, size / RECORD_BYTES, 0, malloc(size / RECORD_BYTES * sizeof(Work)), client->buffers};
      client->buffers = buffer;
    }
  }
  Buffer* buffer = client->buffers;
  if (buffer && buffer->records < buffer->capacity) buffer->work[buffer->records++] = work;
  else client->dropped++;
}

static void on_work(Work work) {
  pthread_mutex_lock(&lock);
  EACH(client) {
    if (client->kinds[work.kind == PEER_COPY ? COPY : work.kind]) add_record(client, work);
    has_traced_graph |= work.graph && client->kinds[KERNEL];
    // CUPTI 13.0 makes a graph fault where both kinds of copy are on.
    if (work.graph && client->kinds[COPY] && client->kinds[PEER_COPY]) fault();
  }
  pthread_mutex_unlock(&lock);
}

static void tell(int domain, int id, const void* data) {
  EACH(client) if (client->callbacks[domain][id]) client->callback(NULL, domain, id, data);
}

static void on_call(int domain, const char* name, int is_exit, const void* arguments, int* result, const char* symbol,
                    uint32_t correlation) {
  int id = 0;
  while (strcmp(names[domain][id], name)) id++;
  size_t data[9] = {is_exit, (size_t)name, (size_t)arguments, (size_t)result, (size_t)symbol, 0xc0, 1, 0, correlation};
  tell(domain, id, data);
  if (domain == RUNTIME && is_exit && clients->kinds[RUNTIME_CALL]) on_work((Work){RUNTIME_CALL, .start = clock_of_calls()});
}

static void on_resource(int id, uint64_t node, uint64_t original_node) {
  size_t graph[4] = {0, 0, node, original_node}, data[3] = {0xc0, node, (size_t)graph};
  tell(RESOURCE, id, data);
}

static void finalize(void) {
  pthread_mutex_lock(&lock);
  memset(clients, 0, sizeof clients), interface = allows_several = 0, stand_in_correlations = 0;
  // In CUPTI 13.0, a graph that has been traced faults after this.
  stand_in_listener = NULL, stand_in_are_graphs_broken = has_traced_graph;
  pthread_mutex_unlock(&lock);
}

static void on_failure(void) {
  tell(STATE, 1, (size_t[]){999, (size_t) "The device buffer is damaged."});
  finalize();
}

static int subscribe(Client** handle, void* callback, int allows_others) {
  static Listener listener = {on_call, on_resource, on_work, on_failure};
  Client* client = clients[0].callback ? clients + 1 : clients;
  int has_other = clients[0].callback || clients[1].callback;
  if ((has_other && !(allows_others && allows_several)) || (allows_others && interface == 1)) return ALREADY_SUBSCRIBED;
  client->callback = callback, allows_several = allows_others, stand_in_listener = &listener, *handle = client;
  return 0;
}

int cuptiSubscribe(Client** handle, void* callback) { return subscribe(handle, callback, 0); }
int cuptiSubscribe_v2(Client** handle, void* callback, void* data, uint8_t* how) { return subscribe(handle, callback, how[32]); }
int cuptiFinalize(void) { return finalize(), 0; }

#define CHECK(client) if ((client != clients && client != clients + 1) || !client->callback) return INVALID_PARAMETER

int cuptiUnsubscribe(Client* client) {
  CHECK(client);
  memset(client->callbacks, 0, sizeof client->callbacks);
  if (interface == 2) memset(client->kinds, 0, sizeof client->kinds);
  return client->callback = NULL, 0;
}

int cuptiActivityFlushAll(uint32_t is_forced) {
  pthread_mutex_lock(&lock);
  EACH(client) deliver(client, is_forced, 0);
  return pthread_mutex_unlock(&lock);
}

static int take_dropped(Client* client, void* context, uint32_t stream, size_t* count) {
  pthread_mutex_lock(&lock);
  *count = context || stream ? 0 : client->dropped, client->dropped -= *count;
  return pthread_mutex_unlock(&lock);
}

static int next_record(uint8_t* buffer, size_t valid, uint8_t** record) {
  *record = *record ? *record + RECORD_BYTES : buffer;
  return *record < buffer + valid ? 0 : 12;
}

// Declares a function in both interfaces.
#define BOTH(name, body, ...)                                                                  \
  int cuptiActivity##name(__VA_ARGS__) { Client* client = clients; USE(1); return (void)client, body; } \
  int cuptiActivity##name##_v2(Client* client, __VA_ARGS__) { USE(2); CHECK(client); return body; }

BOTH(GetNumDroppedRecords, take_dropped(client, context, stream, count), void* context, uint32_t stream, size_t* count)
BOTH(GetNextRecord, next_record(buffer, valid, record), uint8_t* buffer, size_t valid, uint8_t** record)
BOTH(RegisterCallbacks, (client->request = requested, client->complete = completed, 0), void* requested, void* completed)
BOTH(Enable, !(client->kinds[kind] = 1), int kind)
BOTH(Disable, (client->kinds[kind] = 0), int kind)
BOTH(SetAttribute, (attributes[key] = *value, *size != 1), int key, size_t* size, uint8_t* value)
BOTH(GetAttribute, (*value = attributes[key], *size != 1), int key, size_t* size, uint8_t* value)

int cuptiGetCallbackName(int domain, uint32_t id, const char** name) { return id >= IDS || !(*name = names[domain][id]); }
int cuptiEnableCallback(int on, Client* client, int domain, int id) { CHECK(client); client->callbacks[domain][id] = on; return 0; }
int cuptiActivityRegisterTimestampCallback(void* clock) { return clock_of_calls = clock, 0; }
int cuptiActivityConfigureUnifiedMemoryCounter(void) { return 28; }
int cuptiGetGraphNodeId(uint64_t node, uint64_t* id) { return *id = node, !node; }
int cuptiProfilerInitialize(void) { return atoi(getenv("STAND_IN_COUNTER_ERROR") ?: "27"); }
int cuptiGetVersion(uint32_t* version) { return *version = atoi(getenv("STAND_IN_CUPTI_VERSION") ?: "130001"), 0; }
int cuptiGetResultString(int code, const char** name) { return *name = "CUPTI_ERROR_UNKNOWN", code != 999; }
int cuptiGetTimestamp(uint64_t* time) { return *time = stand_in_now(), 0; }
int cuptiGetDeviceId(size_t context, uint32_t* device) { return *device = 0, context && context != 0xc0; }

int cuptiGetStreamIdEx(size_t context, size_t handle, uint8_t per_thread, uint32_t* stream) {
  *stream = handle <= 1 ? 7 : handle;
  return per_thread || (context && context != 0xc0);
}
