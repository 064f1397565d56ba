// What the checked program calls in place of CUDA. A stream or an event is a small number.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { GLOBAL_ACCESS = 3, SHARED_ACCESS, LOCAL_ACCESS, BARRIER, SYNCWARP, SHUFFLE, BULK_STORE = 35 };
enum { TO_DEVICE = 2, TO_HOST, ON_DEVICE };
enum { READS = 1, WRITES = 2, ATOMIC = 3 };

void cudaLoadModule(const char* cubin);
char* cudaAllocate(size_t bytes);
char* cudaAllocatePinned(size_t bytes);
char* cudaAllocateFromPool(size_t bytes);
char* cudaAllocateInGraph(size_t bytes);
// Tells of memory that is there already as if it were the GPU's.
void cudaAdopt(size_t start, size_t bytes);
void cudaCallDriver(const char* name, const size_t* arguments);
void cudaCopy(const char* call, char* to, char* from, size_t bytes, size_t stream, unsigned long long direction);
// Fills two rows of 64 bytes in each of two slices of four rows.
void cudaUploadSlices(char* to, size_t stream);
// It does not block.
void cudaCreateStream(size_t stream);
// There is one event, number 5.
void cudaWaitForEvent(size_t stream);
void cudaRelease(char* memory);
void cudaUpload(char* to, size_t bytes, size_t stream);
void cudaUploadInBatch(char* to, size_t bytes, size_t stream);
// Waits for the word at this address, or writes it.
void cudaUseValue(char* address, int writes, size_t stream);
void cudaOrder(size_t earlier_stream, size_t later_stream);
void cudaFail(const char* name, uint32_t code);
// The threads run one after another.
void cudaRun(const char* kernel, unsigned threads, size_t stream, void (*body)(unsigned thread));
// So do the blocks. The body is given each thread's index in the grid.
void cudaRunGrid(const char* kernel, unsigned blocks, unsigned threads, size_t stream, void** arguments, void (*body)(unsigned));
// A graph of two kernels, of which only the first does anything.
void cudaRunAndReset(const char* kernel, unsigned threads, void (*body)(unsigned));
void cudaRunGraph(const char* first, void (*body)(unsigned), unsigned threads, const char* last);
// This thread runs once, just before the checker next leaves a note for the running one.
void cut_in(unsigned thread, void (*body)(unsigned thread));
// An instruction at this offset of the running kernel, with the arguments that its patch takes.
void instruction(int kind, uint64_t offset, uint64_t first, uint32_t bytes, uint32_t flags);
// A store to global memory that really happens.
void store_word(uint64_t offset, void* to, uint32_t word);

// PyTorch's allocator; see torch_cuda.c.
char* new_tensor(uint64_t bytes);
void free_last_tensor(void);
