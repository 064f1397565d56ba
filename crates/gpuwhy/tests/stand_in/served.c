// A loop that never ends by itself: `served LAUNCHES NANOSECONDS`. Between two steps it obeys a line of its input.
// Like a CUDA runtime, it fetches the driver's functions before it starts the driver, and calls them through variables.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stand_in.h"

int cuGetProcAddress_v2(const char* name, void* place, int version, uint64_t flags, void* status);
int wait_in_runtime(int (*fetched)(size_t));
// Only `keep` needs the allocator.
__attribute__((weak)) int tensor(uint64_t bytes);
__attribute__((weak)) void drop(int block);
int (*launch_kernel)(const unsigned* grid, Kernel* kernel, void* arguments, void* extra);
int (*replay)(size_t graph, size_t stream), (*wait_for)(size_t stream), (*take)(size_t* address, size_t bytes);

__attribute__((noinline)) static void tokenize(uint64_t milliseconds) {
  for (uint64_t end = stand_in_now() + milliseconds * 1000000; stand_in_now() < end;) {}
}

int main(int count, char** words) {
  uint64_t launches = atol(words[1]), launched = 0, last = 0, number = 0, has_graph = 0, rest_ms = 0, kept = 0;
  Kernel first = {"embed", 0}, layer = {"layer", atol(words[2])}, stuck = {"stuck", NEVER};
  unsigned grid[3] = {8, 1, 1};
  char line[64], verb[16];
  cuGetProcAddress_v2("cuLaunchKernelEx", &launch_kernel, 11060, 0, NULL);
  cuGetProcAddress_v2("cuStreamSynchronize", &wait_for, 2000, 0, NULL);
  cuInit(0);
  cuGetProcAddress_v2("cuGraphLaunch", &replay, 10000, 0, NULL);
  cuGetProcAddress_v2("cuMemAlloc", &take, 3020, 0, NULL);
  setvbuf(stdin, NULL, _IONBF, 0);
  for (;; launched += launches) {
    launch_kernel(grid, &first, NULL, NULL);
    for (uint64_t made = 1; made < launches; made++) launch_kernel(grid, &layer, NULL, NULL);
    if (kept) drop(tensor(512));
    if (has_graph) replay(3, 0);
    if (wait_in_runtime(wait_for)) return 7;
    if (last && launched >= last) last = 0, puts("reached"), fflush(stdout);
    if (rest_ms && launched / launches % 3 == 0) usleep(rest_ms * 1000);
    if (poll(&(struct pollfd){0, POLLIN}, 1, 0) < 1) continue;
    if (!fgets(line, sizeof line, stdin) || sscanf(line, "%15s %lu", verb, &number) < 1) return 0;
#define ON(wanted) if (!strcmp(verb, wanted))
    ON("spin") tokenize(number);
    ON("sleep") usleep(number * 1000);
    ON("rest") rest_ms = number;
    ON("pace") layer.duration_ns = number;
    ON("grid") grid[0] = number;
    ON("graph") has_graph = 1;
    ON("hang") launch_kernel(grid, &stuck, NULL, NULL);
    ON("fault") fault();
    ON("malloc") if (take(&number, number)) return 8;
    ON("keep") kept = tensor(number);
    ON("until") last = number;
    ON("pid") printf("%d\n", getpid()), fflush(stdout);
    ON("exit") return number;
  }
}
