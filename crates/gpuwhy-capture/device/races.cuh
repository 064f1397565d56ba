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

HELPER int check_global(Site* site, u64 pc, u64 address, u32 bytes, u32 flags, const u8* data) {
  if (!site || !site->is_checked || flags & PREFETCH || is_other_space(address)) return GO_ON;
  // A patch has little stack, and what the compiler spills takes more of it than what is kept there from the start.
  struct {
    Access access;
    const u8* data;
    u64 launch, note;
    u32 block, is_alone;
  } kept = {{pc, address, GLOBAL, bytes, flags & (READ | WRITE)}, data, launch_key(site), 0, (u32)block_number() & BLOCK_BITS};
  kept.is_alone = FRESH(u64, *mark_of(site)) == alone_mark(site);
  KEEP_IN_MEMORY(kept);
  if (kept.access.flags == (READ | WRITE)) hear_from_others(site);
  Thread* thread = this_thread(site);
  if (!thread) return GO_ON;
  u32 who = thread_number() | (kept.access.flags == (READ | WRITE)) << 14;
  who |= (((1u << (kept.access.bytes < 4 ? kept.access.bytes : 4)) - 1) << kept.access.address % 4 & 15) << 10;
  who |= (thread->warp_syncs < MOST_SYNCS ? thread->warp_syncs : (u32)MOST_SYNCS) << 15;
  who |= (thread->barriers < MOST_BARRIERS ? thread->barriers : (u32)MOST_BARRIERS) << 23;
  kept.note = who | (u64)field(kept.access.pc, 4, 20) << 32;
  KEEP_IN_MEMORY(kept);
  ROLLED for (u32 done = 0; done < kept.access.bytes; done += 4) {
    u32 writes = kept.access.flags & WRITE, value = 0;
    ROLLED for (u32 at = done; kept.access.flags == WRITE && kept.data && at < done + 4 && at < kept.access.bytes; at++)
      value = value << 8 | kept.data[at];
    u64 word = (kept.access.address + done) / 4;
    Cell mine = {(mix(kept.launch, word) & ~(u64)BLOCK_BITS) | kept.block, kept.note | mix(1, value) << 52};
    Cell* cells = site->context->global_cells + (word + mix(1, word / GLOBAL_CELLS)) % GLOBAL_CELLS * 3;
    u32 own = writes ? 0 : 1 + __popc(field(mine.value, 0, 10) | kept.block << 10) % 2, look = 0, about;
    u64 replaced = FRESH(u64, cells[own].key);
    Cell other = load_cell(cells);
    // Many blocks read the same words, and one's note will do. Nor may an atomic replace the note of a plain write.
    if ((replaced ^ mine.key) > BLOCK_BITS || (writes ? !field(mine.value, 14, 1) : replaced == mine.key)) store_cell(cells + own, mine);
    __threadfence_block();
    ROLLED while (!(about = races(site, mine, other, writes, look < 2, kept.is_alone)) && look < (writes ? 3 : 1))
      other = load_cell(cells + look++);
    if (!about) continue;
    kept.access.flags |= about;
    report(site, RACE, kept.access, near_pc(kept.access.pc, field(other.value, 32, 20) << 4, PC_BITS), field(other.value, 0, 10), 0);
    break;
  }
  return GO_ON;
}

PATCH racecheck_global(Site* site, u64 pc, u64 address, u32 bytes, u32 flags, const u8* data) {
  return check_global(site, pc, address, bytes, flags, data);
}

// The copy may read fewer bytes than it writes, so only its first one is sure.
PATCH racecheck_copy(Site* site, u64 pc, u64 from) { return from ? check_global(site, pc, from, 1, READ, 0) : GO_ON; }

// The heap hands one thread's memory on to another, under locks that are not patched.
PATCH racecheck_malloc(Site* site, u64 pc) {
  if (site && site->is_checked) forget_warp(site);
  return GO_ON;
}
