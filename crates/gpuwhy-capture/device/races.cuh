// racecheck's patch for global memory.
//
// The Sanitizer API shows no fence. But one block can come after another only by hearing from it, through an atomic or a
// volatile load. So in a kernel with fences, a block is judged against the others until its first atomic, and not at
// all if the kernel may poll. In a kernel without, nothing but a barrier orders anything.
#pragma once

enum { MOST_BARRIERS = 511, MOST_SYNCS = 255, BLOCK_BITS = 0xffff };

// The low bits of a key are the block's number. A note is laid out as in shared memory, except that the thread's
// barriers share the place of its warp syncs. The result is 0, or the flags that describe the other access.
HELPER u32 races(Site* site, Cell mine, Cell other, int writes, int other_writes, int is_alone) {
  u64 a = mine.value, b = other.value;
  u32 is_atomic = field(a, 14, 1), other_is_atomic = field(b, 14, 1), has_atomic = is_atomic | other_is_atomic;
  if ((mine.key ^ other.key) > BLOCK_BITS || !field(a & b, 10, 4)) return 0;
  // A compare-and-swap loop begins with a plain read.
  if (has_atomic && (is_atomic == other_is_atomic || !writes || !other_writes)) return 0;
  if (writes && other_writes && !has_atomic && field(a, 52, 12) == field(b, 52, 12)) return 0;
  u32 about = IS_RACE | (other_writes ? OTHER_WRITES : 0) | (other_is_atomic ? OTHER_IS_ATOMIC : 0);
  if (mine.key != other.key)
    return site->fences != MAY_POLL && (is_alone || (site->fences == NO_FENCES && !has_atomic)) ? about | OTHER_BLOCK : 0;
  if (site->fences != NO_FENCES || has_atomic || field(a, 0, 10) == field(b, 0, 10)) return 0;
  if (field(a, 23, 9) != field(b, 23, 9) || field(a, 23, 9) == MOST_BARRIERS) return 0;
  if (field(a, 5, 5) != field(b, 5, 5)) return about;
  // Votes order a warp's lanes unseen, so those race only as they write in one instruction.
  u32 syncs = field(a, 15, 8);
  int is_together = field(a, 15, 8) == field(b, 15, 8) && field(a, 32, 20) == field(b, 32, 20) && syncs < MOST_SYNCS;
  return is_together && !has_synced_since(site, b, syncs) ? about : 0;
}

PATCH racecheck_begin(Site* site, u64 pc) {
  if (!site || !site->is_checked) return GO_ON;
  // Another warp of the block may have begun, and made an atomic, already.
  u64 *mark = mark_of(site), old = FRESH(u64, *mark), alone = alone_mark(site);
  if (laneid() == 0 && (old & ~1ull) != alone) atomicCAS(mark, old, alone);
  return begin(site);
}

PATCH racecheck_global(Site* site, u64 pc, u64 address, u32 bytes, u32 flags, const u8* data) {
  if (!site || !site->is_checked || flags & PREFETCH || is_other_space(address)) return GO_ON;
  u32 writes = flags & WRITE, is_atomic = writes && flags & READ, in_word = bytes < 4 ? bytes : 4;
  int is_alone = FRESH(u64, *mark_of(site)) == alone_mark(site);
  if (is_atomic) hear_from_others(site);
  Thread* thread = this_thread(site);
  if (!thread) return GO_ON;
  u32 who = thread_number() | (((1u << in_word) - 1) << address % 4 & 15) << 10 | is_atomic << 14;
  who |= (thread->warp_syncs < MOST_SYNCS ? thread->warp_syncs : MOST_SYNCS) << 15;
  who |= (thread->barriers < MOST_BARRIERS ? thread->barriers : (u32)MOST_BARRIERS) << 23;
  ROLLED for (u32 done = 0; done < bytes; done += 4) {
    u64 word = (address + done) / 4, value = 0;
    ROLLED for (u32 byte = 0; writes && !is_atomic && data && byte < in_word; byte++) value = value << 8 | data[done + byte];
    Cell mine = {(mix(launch_key(site), word) & ~(u64)BLOCK_BITS) | (block_number() & BLOCK_BITS),
                 who | (u64)field(pc, 4, 20) << 32 | mix(1, value) << 52};
    Cell* cells = site->context->global_cells + (word + mix(1, word / GLOBAL_CELLS)) % GLOBAL_CELLS * 3;
    u32 own = writes ? 0 : 1 + __popc(thread_number() ^ (u32)block_number() << 10) % 2, look = 0;
    Cell other = load_cell(cells), replaced = writes ? other : load_cell(cells + own);
    // Many blocks read the same words, and one's note will do. Nor may an atomic replace the note of a plain write.
    int is_noted = (replaced.key ^ mine.key) <= BLOCK_BITS;
    if (!is_noted || (writes ? !is_atomic : replaced.key == mine.key)) store_cell(cells + own, mine);
    __threadfence_block();
    u32 about;
    ROLLED while (!(about = races(site, mine, other, writes, look < 2, is_alone)) && look < (writes ? 3 : 1))
      other = load_cell(cells + look++);
    if (!about) continue;
    Access access = {pc, address, GLOBAL, bytes, (flags & (READ | WRITE)) | about};
    report(site, RACE, access, near_pc(pc, field(other.value, 32, 20) << 4, PC_BITS), field(other.value, 0, 10), 0);
    break;
  }
  return GO_ON;
}

// The heap hands one thread's memory on to another, under locks that are not patched.
PATCH racecheck_malloc(Site* site, u64 pc) {
  if (site && site->is_checked) forget_warp(site);
  return GO_ON;
}
