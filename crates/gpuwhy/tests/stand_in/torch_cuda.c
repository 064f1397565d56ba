// Stand-ins for PyTorch's CUDA libraries: with -DC10 the one that its allocator reports to, with -DC10_CUDA that
// allocator, and else libtorch_cuda.
#include <stdint.h>

#include "sanitizer.h"

typedef struct {
  int8_t kind, index;
} Device;

void report_block(uint64_t, int64_t, uint64_t, uint64_t, Device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report_failure(int64_t, uint64_t, uint64_t, Device) __asm__("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");

#if defined C10
void report_block(uint64_t address, int64_t bytes, uint64_t allocated, uint64_t reserved, Device device) {}
void report_failure(int64_t bytes, uint64_t allocated, uint64_t reserved, Device device) {}
#elif defined C10_CUDA
// Blocks lie end to end in one segment, and only the last is ever freed.
static char *segment, *next, *last;

static char** allocate_block(char** result, void* allocator, uint64_t bytes) {
  if (!segment) next = segment = cudaAllocate(1 << 19);
  last = next, next += (bytes + 511) / 512 * 512;
  report_block((uint64_t)last, next - last, 0, 0, (Device){1, 0});
  return *result = last, result;
}

typedef char** Allocate(char**, void*, uint64_t);
static const char* type[] = {0, "N3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocatorE"};
static const void* table[] = {type, 0, 0, allocate_block};
static const void** object = table + 1;
void* allocator __asm__("_ZN3c104cuda20CUDACachingAllocator9allocatorE") = &object;

char* new_tensor(uint64_t bytes) {
  char* result;
  return *((Allocate*)(*(const void* volatile**)allocator)[2])(&result, allocator, bytes);
}

void free_last_tensor(void) { report_block((uint64_t)last, last - next, 0, 0, (Device){1, 0}), next = last; }
#else
int aoti_torch_get_current_cuda_stream(int device, size_t* stream) { return *stream = 2, 0; }
#endif
