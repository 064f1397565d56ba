// The patches that follow a block's threads through their barriers: those of racecheck and synccheck.
//
// A thread counts its own barriers, and leaves notes in cells under a key made of its block and that count. Nothing is
// ever cleared or locked: a note under another key is ignored, so a clash over a cell can hide an error, but never
// make one up.
#pragma once

enum { MOST_WARP_SYNCS = (1 << 17) - 1, SYNCS_APART = 63, PC_BITS = 24, MAY_BE_UNALIGNED = 1 };

HELPER u64 block_number() { return ((u64)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
HELPER u32 thread_number() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
// A graph's launches repeat their grid ids, but not the table's version.
HELPER u64 launch_key(Site* site) { return mix(mix(mix(0, site->id), gridid()), site->table->version); }
HELPER u64 block_key(Site* site) { return mix(launch_key(site), block_number()); }
HELPER Thread* warp_of(Site* site) { return site->context->threads + (smid() * 64 + warpid()) * 32 % THREADS; }

// None if the thread is not followed, or has been moved to another place on the GPU.
HELPER Thread* this_thread(Site* site) {
  if (!site || !site->is_checked) return 0;
  Thread* thread = warp_of(site) + laneid();
  return thread->block == block_key(site) + thread_number() && !FRESH(u32, thread->is_lost) ? thread : 0;
}

HELPER int begin(Site* site) {
  Thread fresh = {block_key(site) + thread_number(), 0, 0, 0, 0, 0, 0};
  warp_of(site)[laneid()] = fresh;
  return GO_ON;
}

PATCH begin_thread(Site* site, u64 pc) { return site && site->is_checked ? begin(site) : GO_ON; }

// A block whose mark has been overwritten counts as having heard from others, so a clash only hides a race.
HELPER u64* mark_of(Site* site) { return site->context->marks + (launch_key(site) + block_number()) % MARKS; }
HELPER u64 alone_mark(Site* site) { return block_key(site) << 1; }
HELPER void hear_from_others(Site* site) { FRESH(u64, *mark_of(site)) = alone_mark(site) | 1; }

// What one lane has waited for, it can pass on to the rest of its warp.
HELPER int forget_warp(Site* site) {
  hear_from_others(site);
  if (!this_thread(site)) return 0;
  ROLLED for (u32 lane = 0; lane < 32; lane++) FRESH(u32, warp_of(site)[lane].is_lost) = 1;
  return 1;
}

HELPER int lose_warp(Site* site, u64 pc) {
  if (!site || !site->is_checked || !forget_warp(site)) return GO_ON;
  Access access = {pc, 0, SHARED, 0, 0};
  report(site, UNKNOWN_SYNC, access, 0, 0, 0);
  return GO_ON;
}

PATCH unknown_sync(Site* site, u64 pc) { return lose_warp(site, pc); }

PATCH racecheck_barrier(Site* site, u64 pc, u32 index, u32 threads, u32 flags) {
  Thread* thread = this_thread(site);
  if (thread) thread->barriers++, thread->warp_syncs = 0;
  return threads == 0 ? GO_ON : lose_warp(site, pc);
}

HELPER int sync_warp(Site* site) {
  Thread* thread = this_thread(site);
  if (thread && thread->warp_syncs < MOST_WARP_SYNCS) thread->warp_syncs++;
  return GO_ON;
}

PATCH racecheck_warp(Site* site, u64 pc) { return sync_warp(site); }

// Lanes that have synced apart differ in their counts, and could meet in one by chance. Rounding brings them level.
PATCH racecheck_syncwarp(Site* site, u64 pc, u32 mask) {
  Thread* thread = mask == ~0u ? this_thread(site) : 0;
  if (thread) thread->warp_syncs |= SYNCS_APART;
  return sync_warp(site);
}

// A note of an access is its thread, the bytes of the word, whether it is atomic, the thread's warp syncs, the
// instruction, and a hash of what it writes.
HELPER u32 field(u64 note, u32 first, u32 bits) { return (u32)(note >> first) & ((1u << bits) - 1); }

// Where only part of a warp syncs, two lanes' counts may meet by chance. But a lane that has not synced since its access
// has certainly not handed it over.
HELPER int has_synced_since(Site* site, u64 note, u32 syncs) {
  return FRESH(u32, warp_of(site)[field(note, 0, 5)].warp_syncs) != syncs;
}

HELPER int conflicts(Site* site, Cell mine, Cell other, int both_write) {
  u64 a = mine.value, b = other.value;
  u32 syncs = field(a, 15, 17);
  int is_same_value = both_write && !field(a | b, 14, 1) && field(a, 52, 12) == field(b, 52, 12);
  if (mine.key != other.key || field(a, 0, 10) == field(b, 0, 10) || !field(a & b, 10, 4) || field(a & b, 14, 1)) return 0;
  if (field(a, 5, 5) != field(b, 5, 5)) return !is_same_value;
  return !is_same_value && syncs == field(b, 15, 17) && syncs != MOST_WARP_SYNCS && !has_synced_since(site, b, syncs);
}

// Each word has a cell for its last writer, and two for readers, so that one of them is likely another thread's.
HELPER void check_race(Site* site, u64 pc, u32 address, u32 bytes, u32 flags, const u8* data) {
  Thread* thread = this_thread(site);
  if (!thread) return;
  u32 offset = address & SHARED_OFFSET, me = thread_number(), writes = flags & WRITE;
  u64 words = (site->shared_to + dynamic_smem_size()) / 4 + 1, key = mix(block_key(site), thread->barriers);
  u32 in_word = bytes < 4 ? bytes : 4, is_atomic = writes && flags & READ;
  ROLLED for (u32 done = 0; done < bytes; done += 4) {
    u32 word = (offset + done) / 4;
    u64 value = 0;
    ROLLED for (u32 byte = 0; writes && !is_atomic && data && byte < in_word; byte++) value = value << 8 | data[done + byte];
    u32 who = me | (((1u << in_word) - 1) << offset % 4 & 15) << 10 | is_atomic << 14 | thread->warp_syncs << 15;
    Cell mine = {key + word, who | (u64)field(pc, 4, 20) << 32 | mix(1, value) << 52};
    Cell* cells = site->context->cells + (block_number() * words + word) % CELLS * 3;
    Cell other = load_cell(cells);
    // Other threads' atomics race with this thread's plain write, so its own atomic must not replace that note.
    int is_kept = is_atomic && other.key == mine.key && field(other.value, 0, 15) == field(who, 0, 14);
    // Each side stores before it looks again, so of a reader and a writer that meet, one sees the other.
    if (!is_kept) store_cell(cells + (writes ? 0 : 1 + __popc(me) % 2), mine);
    __threadfence_block();
    u32 look = 0, is_race;
    ROLLED while (!(is_race = conflicts(site, mine, other, writes && look < 2)) && look < (writes ? 3 : 1))
      other = load_cell(cells + look++);
    if (!is_race) continue;
    Access access = {pc, (u64)((long long)offset - site->shared_from), SHARED, bytes, flags | (look < 2 ? OTHER_WRITES : 0)};
    report(site, RACE, access, near_pc(pc, field(other.value, 32, 20) << 4, PC_BITS), field(other.value, 0, 10), 0);
    return;
  }
}

PATCH racecheck_shared(Site* site, u64 pc, u64 address, u32 bytes, u32 flags, const u8* data) {
  check_race(site, pc, (u32)address, bytes, flags, data);
  return GO_ON;
}

// The whole warp takes part, which orders it.
PATCH racecheck_matrix(Site* site, u64 pc, u32 address, u32 bytes, u32 flags, u32 count, const void* data) {
  sync_warp(site);
  if (laneid() < 8 * count) check_race(site, pc, address, bytes, flags, 0);
  return sync_warp(site);
}

// Leaves a note, and returns one with the same key whose low half differs, or else its own.
HELPER u64 compare_notes(Site* site, u64 key, u64 value) {
  Cell *cell = site->context->cells + key % CELLS, mine = {key, value}, other = load_cell(cell);
  if (other.key != key) {
    store_cell(cell, mine);
    __threadfence_block();
    other = load_cell(cell);
  }
  return other.key == key && (u32)other.value != (u32)value ? other.value : value;
}

// Two threads may each leave a note and see only their own. So each looks again once it is past the barrier.
HELPER int is_at_same_barrier(Site* site, Thread* thread, u64 pc) {
  u64 mine = (u64)thread_number() << 32 | thread->barrier_pc;
  u64 other = compare_notes(site, mix(block_key(site), thread->barriers), mine);
  Access access = {near_pc(pc, (u32)mine, 32), 0, SHARED, 0, 0};
  if (other != mine) report(site, OTHER_BARRIER, access, near_pc(pc, (u32)other, 32), (u32)(other >> 32), 0);
  return other == mine;
}

PATCH synccheck_barrier(Site* site, u64 pc, u32 index, u32 threads, u32 flags) {
  Thread* thread = this_thread(site);
  if (!thread || threads != 0) return GO_ON;
  if (thread->must_look_again) is_at_same_barrier(site, thread, pc);
  thread->barriers++, thread->barrier_pc = (u32)pc, thread->access_pc = 0;
  thread->must_look_again = !(flags & MAY_BE_UNALIGNED) && is_at_same_barrier(site, thread, pc);
  return GO_ON;
}

PATCH synccheck_access(Site* site, u64 pc) {
  Thread* thread = this_thread(site);
  if (thread) thread->access_pc = (u32)pc;
  return GO_ON;
}

// To leave before a barrier is allowed. To end with the same access as threads that met more barriers is to have
// gone around one.
PATCH synccheck_exit(Site* site, u64 pc) {
  Thread* thread = this_thread(site);
  if (thread && thread->must_look_again) is_at_same_barrier(site, thread, pc);
  if (!thread || !thread->access_pc) return GO_ON;
  u64 mine = (u64)field(thread->barrier_pc, 4, 20) << 42 | (u64)thread_number() << 32 | thread->barriers;
  u64 other = compare_notes(site, mix(~block_key(site), thread->access_pc), mine);
  if (other == mine) return GO_ON;
  u64 met = (u32)other > (u32)mine ? other : mine, skipped = met == mine ? other : mine;
  Access access = {near_pc(pc, field(met, 42, 20) << 4, PC_BITS), 0, SHARED, 0, 0};
  report(site, SKIPPED_BARRIER, access, 0, field(skipped, 32, 10), 0);
  return GO_ON;
}

PATCH synccheck_warp(Site* site, u64 pc, u32 mask) {
  if (!site || !site->is_checked || mask >> laneid() & 1) return GO_ON;
  Access access = {pc, mask, SHARED, 0, 0};
  report(site, NOT_IN_MASK, access, 0, laneid(), 0);
  return STOP_WARP;
}

// Which lanes a shuffle reads is in its instruction, so the host judges those of a warp that lacks its last lanes.
PATCH synccheck_shuffle(Site* site, u64 pc) {
  u32 mask = __activemask();
  if (!site || !site->is_checked || mask == ~0u || mask & (mask + 1) || laneid() != 0) return GO_ON;
  Access access = {pc, mask, SHARED, 0, 0};
  report(site, PARTIAL_SHUFFLE, access, mask, 0, 0);
  return GO_ON;
}
