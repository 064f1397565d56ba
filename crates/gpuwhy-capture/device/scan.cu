// The kernel that nancheck launches after each of PyTorch's operators, which are too fast to patch. It reads the
// operator's outputs once, and writes nothing of the program's. It is also plain C; see checker.cu.
#include "hardware.cuh"
#include "floats.cuh"

// A row is read in the aligned 16 bytes that it touches, which cannot reach into another page.
HELPER u64 chunks_in_row(const View* view) { return (view->row_bytes + 30) / 16; }
HELPER u64 chunks_in(const View* view) { return chunks_in_row(view) * view->sizes[0] * view->sizes[1] * view->sizes[2]; }

HELPER void read_chunk(const View* view, u64 exponents, u64 chunk, Tally* tally) {
  u64 start = view->start;
  if (view->sizes[0] > 1) {
    u64 row = chunk / chunks_in_row(view);
    chunk -= row * chunks_in_row(view);
    for (u32 axis = 0; axis < 3; axis++) start += row % view->sizes[axis] * view->strides[axis], row /= view->sizes[axis];
  }
  u64 from = (start & ~15ull) + chunk * 16, end = start + view->row_bytes;
  if (from >= end) return;
  Cell words = *(const Cell*)from;
  if (!has_special(exponents, words.key) && !has_special(exponents, words.value)) return;
  ROLLED for (u32 at = 0; at < 16; at += bytes_of(view->element)) {
    u32 kind = kind_of(view->element, (at < 8 ? words.key : words.value) >> at % 8 * 8);
    if (!kind || from + at < start || from + at >= end) continue;
    tally->kinds |= kind, tally->count++;
    if (~(from + at) > tally->not_first) tally->not_first = ~(from + at);
  }
}

HELPER void add_tally(Tally* to, Tally part) {
  if (part.kinds) atomicOr(&to->kinds, part.kinds), atomicAdd(&to->count, part.count), atomicMax(&to->not_first, part.not_first);
}

// Each row of blocks reads one output. Its last block to end logs the result, after looking for a NaN's cause among
// the inputs: that is slow for one block, but rare.
KERNEL scan_outputs(const GRID_CONSTANT Scan scan) {
  IN_BLOCK Tally of_block;
  IN_BLOCK u32 is_last, input_kinds, cause;
  const View* view = &scan.views[blockIdx.y];
  u64 chunks = chunks_in(view), blocks = (chunks + CHUNKS_IN_BLOCK - 1) / CHUNKS_IN_BLOCK;
  if (blocks > gridDim.x) blocks = gridDim.x;
  if (blockIdx.x >= blocks) return;
  Tally none = {0, 0, 0, 0}, mine = none, *total = &scan.context->tallies[scan.first_tally + blockIdx.y];
  if (threadIdx.x == 0) of_block = none, input_kinds = 0, cause = 0;
  __syncthreads();
  u64 exponents = exponents_of(view->element);
  for (u64 chunk = (u64)blockIdx.x * blockDim.x + threadIdx.x; chunk < chunks; chunk += blocks * blockDim.x)
    read_chunk(view, exponents, chunk, &mine);
  add_tally(&of_block, mine);
  __syncthreads();
  if (threadIdx.x == 0) {
    add_tally(total, of_block);
    __threadfence();
    is_last = atomicAdd(&total->blocks, 1u) == blocks - 1;
    __threadfence();
  }
  __syncthreads();
  if (!is_last) return;
  u32 kinds = FRESH(u32, total->kinds);
  for (u32 input = 0; kinds & IS_NAN && input < scan.inputs; input++) {
    const View* read = &scan.views[scan.outputs + input];
    for (u64 chunk = threadIdx.x; chunk < chunks_in(read) && !(FRESH(u32, input_kinds) & IS_NAN); chunk += blockDim.x) {
      mine = none;
      read_chunk(read, exponents_of(read->element), chunk, &mine);
      if (mine.kinds) atomicOr(&input_kinds, mine.kinds);
      if (mine.kinds & IS_NAN) FRESH(u32, cause) = input;
    }
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  u64 number;
  volatile Sighting* to = next_sighting(scan.context, &number);
  to->work = scan.operation, to->site = 0, to->index = scan.first_output + blockIdx.y;
  to->kinds = kinds | input_kinds << INPUT_SHIFT;
  if (kinds) to->count = FRESH(u64, total->count), to->first = ~FRESH(u64, total->not_first), to->cause = cause;
  *total = none;
  publish(to, number);
}
