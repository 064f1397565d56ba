// What the checker's two halves share. src/inject/check/model/layout.rs says the same for the host.
#pragma once

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

#define FRESH(type, place) (*(volatile type*)&(place))

// The Sanitizer API's flags of an access, and ours for the other side of a race.
enum { READ = 1, WRITE = 2, PREFETCH = 8 };
enum { IS_BULK = 1 << 23, IS_RACE = 1 << 24, OTHER_WRITES = 1 << 25, OTHER_IS_ATOMIC = 1 << 26, OTHER_BLOCK = 1 << 27 };
enum { GLOBAL, SHARED, LOCAL };
enum { OUTSIDE, BEYOND_FRAME, MISALIGNED, UNWRITTEN, RACE, NOT_IN_MASK, OTHER_BARRIER, SKIPPED_BARRIER, PARTIAL_SHUFFLE, UNKNOWN_SYNC };
enum { REPORTS = 4096, MOST_COUNTED = 100000, CELLS = 1 << 22, THREADS = 256 * 64 * 32, PAGE_BITS = 16, SUMMARY_WORDS = 16 };
enum { GLOBAL_CELLS = 1 << 21, MARKS = 1 << 20, VALUE_CELLS = 1 << 20, SIGHTINGS = 1 << 17, VIEWS = 40, CHUNKS_IN_BLOCK = 1024 };
enum { NO_FENCES, HAS_FENCES, MAY_POLL };
enum { FLOAT64 = 1, FLOAT32, FLOAT16, BFLOAT16, E5M2, E4M3 };
enum { IS_NAN = 1, IS_INFINITE = 2, INPUT_SHIFT = 2 };

// An allocation. Its shadow has a bit for each byte; streamcheck keeps three words in a row, for reads, atomics and writes.
// After those come the pages' summaries, which are spaced so that their atomics do not queue. For each of the three, one has
// twice the number of full words, and 1 more if any is marked.
typedef struct {
  u64 start, end;
  u32* shadow;
  // initcheck: the addresses known to be written. streamcheck: the first and last page that the kernel touched.
  // nancheck: the type of its elements, and whether it is a tensor.
  u64 from, to;
} Entry;

// The allocations in order of address, as they were when the kernel was launched.
typedef struct {
  u32 count, version;
  Entry entries[1];
} Table;

typedef struct {
  u32 is_ready, slot, kind, site;
  u64 pc, other_pc, address;
  u32 space, bytes, flags, version, other_thread;
  u32 block[3], thread[3];
  u32 limit;
} Report;

// In host memory, where it outlives a fault.
typedef struct {
  u32 is_full, unused;
  u32 counts[REPORTS];
  Report reports[REPORTS];
  // For a lenient site: the highest address of each slot, and the complement of the lowest.
  u64 ends[REPORTS][2];
} Mailbox;

typedef struct __attribute__((aligned(16))) {
  u64 key, value;
} Cell;

typedef struct {
  u64 block;
  u32 barriers, warp_syncs, barrier_pc, access_pc, is_lost, must_look_again;
} Thread;

// nancheck's log has one for each tensor that was scanned, and for each buffer in which a patched kernel stored a value
// that is not finite. It is in host memory.
typedef struct {
  // The work is an operation's number, or else the version of the launch's table.
  u64 number, work;
  // The site's id and 1, or 0 for a scan. The index is the output's, or else the type of the elements. The kinds that
  // were written lie below those that were read.
  u32 site, index, kinds, thread;
  // The cause is the input that has a NaN, or else the address that was read.
  u64 first, count, cause;
  u64 pc, start, end;
  u32 block[3], unused;
} Sighting;

typedef struct {
  u64 count, not_first;
  u32 kinds, blocks;
} Tally;

typedef struct {
  Mailbox* mailbox;
  Cell* cells;
  Thread* threads;
  Cell* global_cells;
  // By block: whether it has heard from another.
  u64* marks;
  Sighting* log;
  Tally* tallies;
  u64 logged;
  u64 heap_from, heap_to;
  u32 used, unused;
  u64 keys[REPORTS];
  u32 counts[REPORTS];
  u64 ends[REPORTS][2];
} Context;

// A kernel, launched from one place into one stream.
typedef struct {
  Table* table;
  Context* context;
  u32 id, is_checked, shared_from, shared_to, frame_bytes;
  // The table lacks the module's variables, so the host has the last word on a global access.
  u32 is_lenient;
  // The ends of the local memory that it has used, each above the low half of the instruction's address.
  u64 lowest, highest;
  // It is the same for all of a kernel's sites.
  u64 function;
  u32 fences, is_node;
} Site;

// A tensor, as rows of bytes along three axes.
typedef struct {
  u64 start, row_bytes, strides[3];
  u32 sizes[3], element;
} View;

// The outputs come first among the views, and then the inputs.
typedef struct {
  Context* context;
  u64 operation;
  u32 first_tally, first_output, outputs, inputs;
  View views[VIEWS];
} Scan;
