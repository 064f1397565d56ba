// All that the checker asks of the GPU itself. The tests put a stand-in for this file before the others.
#pragma once
#include "layout.h"
#ifndef STAND_IN_HARDWARE

#define HELPER static __device__ __forceinline__
#define PATCH extern "C" __device__ __noinline__ int
#define KERNEL extern "C" __global__ void __launch_bounds__(256, 6)
#define GRID_CONSTANT __grid_constant__
#define IN_BLOCK __shared__
// A patch has few registers.
#define ROLLED _Pragma("unroll 1")
#define KEEP_IN_MEMORY(value) asm volatile("" ::"l"(&(value)) : "memory")

#define SPECIAL_REGISTER(type, kind, width, name)                \
  HELPER type name() {                                           \
    type value;                                                  \
    asm volatile("mov." width " %0, %%" #name ";" : kind(value)); \
    return value;                                                \
  }
SPECIAL_REGISTER(u32, "=r", "u32", smid)
SPECIAL_REGISTER(u32, "=r", "u32", warpid)
SPECIAL_REGISTER(u32, "=r", "u32", laneid)
SPECIAL_REGISTER(u32, "=r", "u32", dynamic_smem_size)
SPECIAL_REGISTER(u64, "=l", "u64", gridid)

// A generic pointer may lead to constants or to the kernel's parameters, which no allocation holds.
HELPER int is_other_space(u64 address) {
  const void* pointer = (const void*)address;
  return __isShared(pointer) || __isLocal(pointer) || __isConstant(pointer) || __isGridConstant(pointer);
}

// One instruction each, so that no thread sees half of a cell.
HELPER Cell load_cell(const Cell* from) {
  Cell cell;
  asm volatile("ld.volatile.v2.u64 {%0, %1}, [%2];" : "=l"(cell.key), "=l"(cell.value) : "l"(from) : "memory");
  return cell;
}

HELPER void store_cell(Cell* to, Cell cell) {
  asm volatile("st.volatile.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(cell.key), "l"(cell.value) : "memory");
}
#endif
