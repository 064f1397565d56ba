// A profiler of the program's own, which makes the calls that torch.profiler and PyTorch's monitor make.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

#define CUPTI(name) ((int (*)())dlsym(dlopen("libcupti.so.13", RTLD_NOW), "cupti" #name))
#define MUST(call) ({ int code = call; if (code) printf("%s: error %d\n", #call, code), exit(4); })

static void* handle;
static int calls, kernels, off_clock;
static _Atomic int lent;
static uint64_t began;

// Like a processor's counter, it runs at another rate than CUPTI's clock and from another start.
static uint64_t own_clock(void) { return (stand_in_now() - (1ull << 60)) * 3; }
static void ignore(void) {}
static void lend(uint8_t** buffer, size_t* bytes, size_t* most) { *buffer = calloc(*bytes = 1000, 1), *most = 0, lent++; }

static void count(uint8_t* record) {
  uint64_t* times = (uint64_t*)record + 1;
  if (*(uint32_t*)record == KERNEL) kernels++;
  else calls++, off_clock += times[0] + 3000000 < began || times[1] > own_clock() + 3000000;
}

static void take(void* context, uint32_t stream, uint8_t* buffer, size_t bytes, size_t valid) {
  for (uint8_t* record = NULL; !CUPTI(ActivityGetNextRecord)(buffer, valid, &record);) count(record);
  free(buffer), lent--;
}

static void take_v2(uint8_t* buffer, size_t bytes, size_t valid) {
  for (uint8_t* record = NULL; !CUPTI(ActivityGetNextRecord_v2)(handle, buffer, valid, &record);) count(record);
  free(buffer);
}

static void start(int kind) {
  if (!handle) MUST(CUPTI(Subscribe)(&handle, ignore, NULL));
  MUST(CUPTI(EnableCallback)(1, handle, RESOURCE, 1));
  MUST(CUPTI(ActivityRegisterTimestampCallback)(own_clock));
  MUST(CUPTI(ActivityRegisterCallbacks)(lend, take));
  MUST(CUPTI(ActivityEnable)(RUNTIME_CALL));
  MUST(CUPTI(ActivityEnable)(kind));
}

static void start_v2(int allows_others) {
  size_t parameters[5] = {sizeof parameters, 0, 0, 0, allows_others};
  MUST(CUPTI(Subscribe_v2)(&handle, ignore, NULL, parameters));
  MUST(CUPTI(ActivityRegisterCallbacks_v2)(handle, lend, take_v2));
  MUST(CUPTI(ActivityEnable_v2)(handle, KERNEL, NULL));
}

void own_profiler(const char* what) {
  if (!strstr(what, "stop")) began = own_clock(), calls = kernels = 0;
  if (!strcmp(what, "host")) start(RUNTIME_CALL);
  if (!strcmp(what, "gpu")) start(KERNEL);
  if (!strcmp(what, "sharing")) start_v2(1);
  if (!strcmp(what, "may-share")) {
    CUPTI(Subscribe_v2)(&handle, ignore, NULL, (size_t[5]){sizeof(size_t[5]), 0, 0, 0, 1});
    puts(stand_in_are_graphs_broken ? "graphs broken" : "graphs whole");
  }
  if (!strcmp(what, "sole")) start_v2(0);
  if (!strcmp(what, "stop")) {
    MUST(CUPTI(ActivityDisable)(RUNTIME_CALL));
    MUST(CUPTI(ActivityDisable)(KERNEL));
    if (lent) MUST(CUPTI(ActivityFlushAll)(1));
    MUST(CUPTI(EnableCallback)(0, handle, RESOURCE, 1));
  }
  if (!strcmp(what, "stop-v2")) {
    MUST(CUPTI(ActivityFlushAll)(0));
    MUST(CUPTI(Unsubscribe)(handle));
  }
  if (strstr(what, "stop")) printf("%d calls, %d off its clock, %d kernels\n", calls, off_clock, kernels);
}
