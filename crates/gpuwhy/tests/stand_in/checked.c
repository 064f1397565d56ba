// Acts out cases of workloads/bugs.cu. Usage: checked CUBIN CASE
// The offsets are those of the instructions in bugs.cubin, which is `nvcc -cubin -lineinfo -arch=sm_90 bugs.cu`.
// The cases `variable`, `tally` and `shuffle` take extras.cubin, and `fenced` that or lines.cubin.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sanitizer.h"
#include "stand_in.h"

#define WRITE_PAST_END "_Z14write_past_endPfi"
#define SUM_INTO "_Z8sum_intoPfPKf"
#define REVERSE "_Z7reverseILb0EEvPf"
#define IS(name) (strcmp(argv[2], name) == 0)
enum { TILE = 1024 };

static char *a, *b;
static int has_barrier, first, step;

static void write_a(unsigned i) { instruction(GLOBAL_ACCESS, 0xc0, (uint64_t)a + 4 * i, 4, WRITES); }
static void read_b(unsigned i) { instruction(GLOBAL_ACCESS, 0x70, (uint64_t)b + 4 * i, 4, READS); }
static void write_pages(unsigned i) { instruction(GLOBAL_ACCESS, 0xc0, (uint64_t)a + 48 + (16 * i << step), 16, WRITES); }
static void sync_half(unsigned i) { instruction(SYNCWARP, 0x100, 0xffff, 0, 0); }

static void reverse(unsigned i) {
  instruction(SHARED_ACCESS, 0xc0, TILE + 4 * i, 4, WRITES);
  if (has_barrier) instruction(BARRIER, 0, 0, 0, 0);
  instruction(SHARED_ACCESS, 0xd0, TILE + 4 * (127 - i), 4, READS);
}

static void write_table(unsigned i) { instruction(GLOBAL_ACCESS, 0x40, VARIABLE + 4 * (first + step * (int)i), 4, WRITES); }

static void add_to_a(unsigned i) { instruction(GLOBAL_ACCESS, 0xc0, (uint64_t)a, 4, ATOMIC); }
static void read_a(unsigned i) { instruction(GLOBAL_ACCESS, 0x70, (uint64_t)a, 4, READS); }
static void swap_a(unsigned i) { read_a(i), add_to_a(i); }

// The first thread clears a counter, and the first of each warp adds to it.
static void count(unsigned i) {
  if (i == 0) instruction(SHARED_ACCESS, 0xc0, TILE, 4, WRITES);
  if (has_barrier) instruction(BARRIER, 0, 0, 0, 0);
  if (i % 32 == 0) instruction(SHARED_ACCESS, 0xd0, TILE, 4, ATOMIC);
}

static void tally(unsigned i) {
  instruction(SHARED_ACCESS, 0xc0, TILE, 4, READS);
  instruction(SHARED_ACCESS, 0xf0, TILE, 4, ATOMIC);
  if (has_barrier) instruction(BARRIER, 0, 0, 0, 0);
  if (i == 0) instruction(SHARED_ACCESS, 0x140, TILE, 4, READS);
}

static void hand_over(unsigned i) {
  if (i < 16) instruction(SYNCWARP, 0xb0, 0xffff, 0, 0);
  if (i == 0) instruction(SHARED_ACCESS, 0xc0, TILE, 4, WRITES);
  if (has_barrier) instruction(SYNCWARP, 0x100, ~0u, 0, 0);
  else if (i >= 16) instruction(SYNCWARP, 0xb0, 0xffff0000, 0, 0);
  instruction(SHARED_ACCESS, 0xd0, TILE, 4, READS);
}

// Lanes 0 and 2 have made as many syncs as they use the word, though one lies between their accesses.
static void sync_in_pairs(unsigned i) {
  if (i < 2) instruction(SYNCWARP, 0xb0, 3, 0, 0);
  if (i == 0) instruction(SHARED_ACCESS, 0xc0, TILE, 4, WRITES);
  if (i == 2 || (i == 0 && has_barrier)) instruction(SYNCWARP, 0x100, i == 2 && !has_barrier ? 4 : 5, 0, 0);
  if (i == 2) instruction(SHARED_ACCESS, 0xd0, TILE, 4, READS);
}

static void add_up(unsigned i) {
  if (has_barrier) swap_a(i);
  else read_a(i), store_word(0xc0, a, i);
}

static void reverse_in_place(unsigned i) {
  instruction(GLOBAL_ACCESS, 0x70, (uint64_t)a + 4 * (63 - i), 4, READS);
  if (has_barrier) instruction(BARRIER, 0, 0, 0, 0);
  store_word(0xc0, a + 4 * i, i);
}

// The second block reads what the first has left.
static void pass_on(unsigned i) {
  if (i == 0) store_word(0x10, a, 1);
  if (has_barrier) instruction(GLOBAL_ACCESS, 0x20, (uint64_t)b, 4, ATOMIC);
  if (i == 1) instruction(GLOBAL_ACCESS, 0x30, (uint64_t)a, 4, READS);
}

static void shuffle(unsigned i) { instruction(SHUFFLE, first, 0, 0, 0); }
static void store_in_bulk(unsigned i) { instruction(BULK_STORE, 0xc0, (uint64_t)a + (has_barrier ? 0 : 16), TILE, 512 / 16); }

enum { ONE = 0x3f800000, INFINITE = 0x7f800000, NOT_A_NUMBER = 0x7fffffff };
static void overflow(unsigned i) { store_word(0xc0, b + 4 * i, i == 5 ? INFINITE : ONE); }
static void subtract(unsigned i) { read_b(i), store_word(0xc0, a + 4 * i, i == 5 && !has_barrier ? NOT_A_NUMBER : ONE); }
static void pass_nan_on(unsigned i) { instruction(GLOBAL_ACCESS, 0x70, (uint64_t)a + 4 * i, 4, READS), store_word(0xc0, b + 4 * i, *(unsigned*)(a + 4 * i)); }
static void store_minus_one(unsigned i) { store_word(0xc0, b + 4 * i, ~0u); }

static void leave_quietly(int signal) { _exit(5); }

static void wait_there(unsigned i) { instruction(BARRIER, has_barrier ? 0xc0 : 0xd0, 0, 0, 0); }

static void wait_at_once(unsigned i) {
  if (i == 0) cut_in(1, wait_there), instruction(BARRIER, 0xc0, 0, 0, 0);
}

static void* count_devices(void* unused) { return cudaFail("cudaGetDeviceCount", 0), NULL; }

static void free_a(void) { cudaRelease(a); }

int main(int argc, char** argv) {
  atexit(free_a);
  if (strstr(argv[2], "tensor")) dlopen(getenv("STAND_IN_TORCH"), RTLD_NOW | RTLD_GLOBAL);
  if (strstr(argv[2], "own_handler")) signal(SIGSEGV, leave_quietly);
  cuInit(0);
  cudaLoadModule(argv[1]);
  unsigned threads;
  pthread_t other;
  if (strstr(argv[2], "threaded")) pthread_create(&other, NULL, count_devices, NULL), pthread_join(other, NULL);
  if (sscanf(argv[2], "variable:%d:%d:%u", &first, &step, &threads) == 3)
    return cudaRun("_Z11raise_tablev", threads, 2, write_table), 0;
  has_barrier = strstr(argv[2], "mended") != NULL;
  if (strstr(argv[2], "count")) return cudaRun(REVERSE, 64, 2, count), 0;
  if (strstr(argv[2], "tally")) return cudaRun("_Z5tallyPf", 64, 2, tally), 0;
  if (strstr(argv[2], "hand_over")) return cudaRun(REVERSE, 32, 2, hand_over), 0;
  if (strstr(argv[2], "wait_at_once")) return cudaRun(REVERSE, 2, 2, wait_at_once), 0;
  if (strstr(argv[2], "in_pairs")) return cudaRun(REVERSE, 3, 2, sync_in_pairs), 0;
  if (sscanf(argv[2], "shuffle:%x", &first) == 1) return cudaRun("_Z8add_nextPf", has_barrier ? 32 : 20, 2, shuffle), 0;
  if (strstr(argv[2], "tensor")) {
    char* (*make)(uint64_t) = dlsym(RTLD_DEFAULT, "new_tensor");
    a = make(512);  // makes a
    if (strstr(argv[2], "captured")) cudaCallDriver("cuStreamBeginCapture_v2", NULL), cudaCallDriver("cuStreamEndCapture", NULL);
    if (strstr(argv[2], "freed")) ((void (*)(void))dlsym(RTLD_DEFAULT, "free_last_tensor"))();
    else make(512);
    return cudaRun(WRITE_PAST_END, has_barrier ? 128 : 129, 2, write_a), 0;
  }
  if (strstr(argv[2], "pinned")) {
    volatile char* pinned = cudaAllocatePinned(100);
    a = cudaAllocate(100);
    if (strstr(argv[2], "upload")) cudaCopy("cudaMemcpyAsync", a, (char*)pinned, 100, 2, TO_DEVICE), first = pinned[0];
    else cudaCopy("cudaMemcpyAsync", (char*)pinned, a, 100, 2, TO_HOST);  // downloads
    if (has_barrier) cudaCallDriver("cuStreamSynchronize", (size_t[]){2});
    FILE* file = fopen("/dev/zero", "r+");
    if (strstr(argv[2], "upload_file")) return read(fileno(file), (char*)pinned + 9, 50) != 50 ? 7 : 0;  // loads early
    if (strstr(argv[2], "file")) return write(fileno(tmpfile()), (char*)pinned + 9, 50) != 50 ? 7 : 0;  // saves early
    if (strstr(argv[2], "upload")) pinned[9] = 1;
    else first = pinned[9];  // reads early
    if (strstr(argv[2], "crash")) *(char*)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
    return 0;
  }
  if (strstr(argv[2], "neighbour")) {
    char* (*allocate)(size_t) = strstr(argv[2], "pool") ? cudaAllocateFromPool : strstr(argv[2], "graph") ? cudaAllocateInGraph : cudaAllocate;
    a = allocate(512), b = allocate(512);
    cudaUpload(b, 512, 2);
    if (strstr(argv[2], "copy")) cudaUpload(a + 8, has_barrier ? 504 : 512, 2);
    return cudaRun(WRITE_PAST_END, has_barrier || strstr(argv[2], "copy") ? 128 : 129, 2, write_a), 0;
  }
  if (strstr(argv[2], "pages")) {
    size_t byte;
    sscanf(argv[2], "pages:%d:%zu", &step, &byte);
    a = cudaAllocate(100 << 16), b = a + byte;
    return cudaRun(SUM_INTO, 80 << 12 >> step, 1, write_pages), cudaRun(SUM_INTO, 1, 2, read_b), 0;
  }
  a = cudaAllocate(4000);
  b = cudaAllocate(4000);  // allocates b
  if (strstr(argv[2], "two_nodes") && has_barrier) return cudaRunGraph(REVERSE, reverse, 128, SUM_INTO), 0;
  if (strstr(argv[2], "two_nodes")) return cudaRunGraph(WRITE_PAST_END, write_a, 1001, SUM_INTO), 0;
  if (strstr(argv[2], "reset")) return cudaRunAndReset(WRITE_PAST_END, has_barrier ? 1000 : 1001, write_a), 0;
  if (strstr(argv[2], "add_up")) return cudaRunGrid(SUM_INTO, 4, 1, 2, NULL, add_up), 0;
  if (strstr(argv[2], "in_place")) return cudaRun(SUM_INTO, 64, 2, reverse_in_place), 0;
  if (strstr(argv[2], "pass_on")) return cudaRunGrid(strstr(argv[2], "fenced") ? "_Z6fencedPf" : SUM_INTO, 2, 1, 2, NULL, pass_on), 0;
  if (strstr(argv[2], "bulk")) return a += 4000 - 512, cudaRun(REVERSE, 1, 2, store_in_bulk), 0;
  if (strstr(argv[2], "map")) {
    size_t sizes[] = {10, has_barrier ? 50 : 51}, strides[] = {80}, floats_in_two_axes = 2ull << 32 | 7;
    return cudaCallDriver("cuTensorMapEncodeTiled", (size_t[8]){0, floats_in_two_axes, (size_t)a, (size_t)sizes, (size_t)strides}), 0;
  }
  if (strstr(argv[2], "nan")) {
    cudaRunGrid("_Z10misalignedPc", 1, 8, 2, (void*[]){&b}, store_minus_one);
    cudaRunGrid(WRITE_PAST_END, 1, 8, 2, (void*[]){&b, &first}, overflow);
    cudaRunGrid(SUM_INTO, 1, 8, 2, (void*[]){&a, &b}, subtract);
    cudaRunGrid(SUM_INTO, 1, 8, 2, (void*[]){&b, &a}, pass_nan_on);
    return cudaRunGrid("_Z10misalignedPc", 1, 8, 2, (void*[]){&b}, store_minus_one), 0;
  }
  if (strstr(argv[2], "slices")) {
    cudaCreateStream(1), cudaCreateStream(2);
    cudaUploadSlices(b, 1), cudaUploadSlices(b + (has_barrier ? 128 : 192), 2);
    return cudaOrder(1, 2), cudaRun(SUM_INTO, 128, 2, read_b), 0;
  }
  if (strstr(argv[2], "whole_context") || strstr(argv[2], "peer")) {
    cudaCreateStream(1), cudaCreateStream(2), cudaCreateStream(3);
    cudaUpload(b, 4000, 1);
    if (strstr(argv[2], "peer")) cudaCopy(has_barrier ? "cudaMemcpyPeer" : "cudaMemcpyPeerAsync", a, a + 8, 8, 3, ON_DEVICE);
    else cudaCallDriver("cuGreenCtxRecordEvent", (size_t[]){1, has_barrier ? 5 : 6}), cudaWaitForEvent(2);
    return cudaRun(SUM_INTO, 128, 2, read_b), 0;
  }
  if (strstr(argv[2], "early_total")) {
    cudaRun(SUM_INTO, 1, 1, swap_a), cudaRun(SUM_INTO, 1, 2, add_to_a);
    if (has_barrier) cudaOrder(1, 2);
    return cudaRun(SUM_INTO, 1, 2, read_a), 0;
  }
  if (strstr(argv[2], "batch")) return cudaUploadInBatch(b, has_barrier ? 512 : 508, 2), cudaRun(SUM_INTO, 128, 2, read_b), 0;
  if (strstr(argv[2], "value")) return cudaUseValue(a, has_barrier, 2), cudaRun(SUM_INTO, 1, 2, read_a), 0;
  cudaUpload(b, IS("uninit_read") ? 402 : 4000, 1);
  if (!IS("missing_fence")) cudaOrder(1, 2);
  if (IS("use_after_free")) cudaRelease(b);  // frees b
  cudaRun(SUM_INTO, 128, 2, read_b);  // reads b
  for (int i = 0; i < 2; i++) cudaRun(WRITE_PAST_END, IS("oob_write") ? 1003 : 1000, 2, write_a);  // writes a
  has_barrier = !IS("shared_race");
  cudaRun(REVERSE, 128, 2, reverse);
  cudaRun("_Z13bad_warp_maskPf", IS("bad_sync") ? 17 : 16, 2, sync_half);
  cudaFail("cudaStreamQuery", 600);
  if (IS("ignored_error")) cudaFail("cudaMemcpy_v3020", 21);  // fails
  if (!IS("leak")) cudaRelease(b);
  return IS("exits_with_7") ? 7 : 0;
}
