// The stand-in libnvidia-ml: two GPUs, of which the second is the one that the stand-in driver shows to CUDA.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { NOT_SUPPORTED = 3 };

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char* text, unsigned size) { return snprintf(text, size, "580.0"), 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return *count = 2, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t* gpu) { return *gpu = index + 1, 0; }
int nvmlDeviceGetName(size_t gpu, char* text, unsigned size) { return snprintf(text, size, "Stand-in GPU"), !gpu; }

int nvmlDeviceGetUUID(size_t gpu, char* text, unsigned size) {
  return snprintf(text, size, gpu == 2 ? "GPU-abababab-abab-abab-abab-abababababab" : "GPU-another"), 0;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, size_t* gpu) { return *gpu = uuid[4] == 'a' && uuid[5] == 'b' ? 2 : 1, 0; }
int nvmlDeviceGetMemoryInfo(size_t gpu, uint64_t* memory) { return NOT_SUPPORTED; }

// Each process is its id, its bytes and a word for MIG.
int nvmlDeviceGetComputeRunningProcesses_v3(size_t gpu, unsigned* count, uint64_t (*processes)[3]) {
  enum { INSUFFICIENT_SIZE = 7 };
  // STAND_IN_PROCESSES names a file that holds their number.
  FILE* listed = *count ? NULL : fopen(getenv("STAND_IN_PROCESSES") ?: "", "r");
  if (listed) {
    int has_number = fscanf(listed, "%u", count) == 1;
    return fclose(listed), has_number ? INSUFFICIENT_SIZE : NOT_SUPPORTED;
  }
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!driver || *count < 2) return NOT_SUPPORTED;
  processes[0][0] = 1, processes[0][1] = 1, processes[1][0] = getpid();
  processes[1][1] = *(uint64_t*)dlsym(driver, "stand_in_own_bytes");
  return *count = 2, gpu == 2 ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetUtilizationRates(size_t gpu, unsigned* rates) { return rates[0] = gpu == 2 ? 90 : 10, rates[1] = 5, 0; }
int nvmlDeviceGetMemoryInfo_v2(size_t gpu, uint64_t* memory) { return memory[1] = 4000, memory[4] = 1000 * gpu, 0; }
int nvmlDeviceGetPowerUsage(size_t gpu, unsigned* power) { return *power = 250000, gpu == 2 ? 0 : NOT_SUPPORTED; }
int nvmlDeviceGetCurrentClocksThrottleReasons(size_t gpu, uint64_t* reasons) { return *reasons = gpu == 2 ? 0x20 : 1, 0; }

// Every GPU has four PCIe 4 lanes. With STAND_IN_C2C_MB_PER_S it also has ten C2C links, of which the first is down. If
// that is 0, their speed is refused.
int nvmlDeviceGetMaxPcieLinkGeneration(size_t gpu, unsigned* generation) { return *generation = 4, !gpu; }
int nvmlDeviceGetCurrPcieLinkWidth(size_t gpu, unsigned* lanes) { return *lanes = 4, !gpu; }

typedef struct {
  unsigned id, link;
  int64_t time_us, latency_us;
  unsigned type, status, value, unused_half;
} Field;

int nvmlDeviceGetFieldValues(size_t gpu, int count, Field* fields) {
  enum { LINK_COUNT = 170, LINK_STATUS, LINK_SPEED, UNSIGNED_INT = 1 };
  const char* speed = getenv("STAND_IN_C2C_MB_PER_S");
  for (Field* field = fields; field < fields + count; field++) {
    int has_speed = speed && field->id == LINK_SPEED && field->link > 0 && atoi(speed);
    field->status = has_speed || (speed && (field->id == LINK_COUNT || field->id == LINK_STATUS)) ? 0 : NOT_SUPPORTED;
    field->value = has_speed ? atoi(speed) : field->id == LINK_COUNT ? 10 : field->link > 0;
    field->type = UNSIGNED_INT, field->unused_half = ~0u;
  }
  return !gpu;
}
