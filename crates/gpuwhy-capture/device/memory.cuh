// The patches that look up an address: those of memcheck, initcheck and streamcheck.
#pragma once

// The window of local memory ends here, and the stack grows down from near its end.
enum { LOCAL_END = 1 << 24, LARGEST_STACK = 1 << 20 };
// In a cluster, the bits above these say whose shared memory is meant.
enum { SHARED_OFFSET = (1 << 24) - 1, SHARED_GUARD = 128 };

HELPER Entry* find(Table* table, u64 address, u32 bytes) {
  Entry* entry = table->entries;
  u32 count = table->count;
  if (count == 0) return 0;
  ROLLED for (; count > 1; count -= count / 2)
    if (entry[count / 2].start <= address) entry += count / 2;
  return entry->start <= address && address < entry->end && bytes <= entry->end - address ? entry : 0;
}

HELPER int is_inside(Site* site, Access access) {
  u64 address = access.address;
  if (access.space == SHARED) {
    // CUDA keeps the start for itself, but leaves the part next to the program's unused.
    u32 offset = (u32)address & SHARED_OFFSET;
    int is_just_before = offset < site->shared_from && offset + SHARED_GUARD >= site->shared_from;
    return !is_just_before && offset + access.bytes <= site->shared_to + dynamic_smem_size();
  }
  if (access.space == LOCAL) return (u32)address - (LOCAL_END - LARGEST_STACK) < LARGEST_STACK;
  if (find(site->table, address, access.bytes)) return 1;
  Context* context = site->context;
  return (FRESH(u64, context->heap_from) <= address && address < FRESH(u64, context->heap_to)) ||
         is_other_space(address);
}

// Where a thread's frame begins is not known here. But two accesses further apart than its size cannot both be in it.
HELPER void check_frame(Site* site, Access access) {
  u64 low = access.address << 32 | (u32)access.pc, high = low + ((u64)access.bytes << 32);
  if (site->frame_bytes == 0 || (site->lowest >> 32 <= low >> 32 && high >> 32 <= site->highest >> 32)) return;
  u64 lowest = FRESH(u64, site->lowest), highest = FRESH(u64, site->highest);
  int is_lower = low >> 32 < lowest >> 32, is_higher = high >> 32 > highest >> 32;
  if (is_lower) atomicMin(&site->lowest, low);
  if (is_higher) atomicMax(&site->highest, high);
  u64 other = is_lower ? highest : lowest;
  long long span = is_lower ? (highest >> 32) - (low >> 32) : (high >> 32) - (lowest >> 32);
  if (is_lower != is_higher && span > (long long)site->frame_bytes)
    report(site, BEYOND_FRAME, access, near_pc(access.pc, (u32)other, 32), 0, site->frame_bytes);
}

HELPER int check_bounds(Site* site, u64 pc, u64 address, u32 space, u32 bytes, u32 flags) {
  if (!site || !site->is_checked || flags & PREFETCH) return GO_ON;
  Access access = {pc, address, space, bytes, flags};
  int is_aligned = ((u32)address & (bytes - 1)) == 0;
  if (is_aligned && is_inside(site, access)) {
    if (space == LOCAL) check_frame(site, access);
    return GO_ON;
  }
  if (space == SHARED) access.address = (long long)((u32)address & SHARED_OFFSET) - site->shared_from;
  report(site, is_aligned ? OUTSIDE : MISALIGNED, access, 0, 0, site->shared_to + dynamic_smem_size() - site->shared_from);
  return is_aligned && space == GLOBAL && site->is_lenient ? GO_ON : STOP_WARP;
}

PATCH memcheck_global(Site* site, u64 pc, u64 address, u32 bytes, u32 flags, const void* data) {
  return check_bounds(site, pc, address, GLOBAL, bytes, flags);
}

PATCH memcheck_shared(Site* site, u64 pc, u64 address, u32 bytes, u32 flags, const void* data) {
  return check_bounds(site, pc, address, SHARED, bytes, flags);
}

PATCH memcheck_local(Site* site, u64 pc, u64 address, u32 bytes, u32 flags, const void* data) {
  return check_bounds(site, pc, address, LOCAL, bytes, flags);
}

// Eight lanes give the rows of each matrix.
PATCH memcheck_matrix(Site* site, u64 pc, u32 address, u32 bytes, u32 flags, u32 count, const void* data) {
  return laneid() < 8 * count ? check_bounds(site, pc, address, SHARED, bytes, flags) : GO_ON;
}

// The copy may read fewer bytes than it writes, so only its first one is sure.
PATCH memcheck_copy(Site* site, u64 pc, u64 from, u32 to, u32 bytes) {
  return (from && check_bounds(site, pc, from, GLOBAL, 1, READ)) || check_bounds(site, pc, to, SHARED, bytes, WRITE);
}

// Other warps wait for a bulk copy, and would hang if it were stopped.
HELPER int check_bulk(Site* site, u64 pc, u64 global, u32 shared, u32 size, u32 flags) {
  if (!site || !site->is_checked) return GO_ON;
  Access access = {pc, global, GLOBAL, (size & 0xffff) * 16, flags | IS_BULK};
  if (access.bytes && !is_inside(site, access)) report(site, OUTSIDE, access, 0, 0, 0);
  access.address = shared, access.space = SHARED, access.flags ^= READ | WRITE;
  if (!access.bytes || is_inside(site, access)) return GO_ON;
  access.address = (long long)(shared & SHARED_OFFSET) - site->shared_from;
  report(site, OUTSIDE, access, 1, 0, site->shared_to + dynamic_smem_size() - site->shared_from);
  return GO_ON;
}

PATCH memcheck_bulk_load(Site* site, u64 pc, u64 from, u32 to, u32 barrier, u32 size) {
  return check_bulk(site, pc, from, to, size, READ);
}

PATCH memcheck_bulk_store(Site* site, u64 pc, u64 to, u32 from, u32 size) { return check_bulk(site, pc, to, from, size, WRITE); }

PATCH memcheck_malloc(Site* site, u64 pc, u64 address, u64 bytes) {
  if (site && address) {
    atomicMin(&site->context->heap_from, address);
    atomicMax(&site->context->heap_to, address + bytes);
  }
  return GO_ON;
}

// An aligned access lies within one word of a shadow.
HELPER u32 bits_of(u64 offset, u32 bytes) { return (u32)(((1ull << bytes) - 1) << offset % 32); }

HELPER void set_bits(u32* word, u32 bits) {
  if ((FRESH(u32, *word) & bits) != bits) atomicOr(word, bits);
}

// For a read, `used` may leave out a struct's padding.
PATCH initcheck_global(Site* site, u64 pc, u64 address, u32 bytes, u32 flags, const u32* used) {
  Entry* entry = site && site->table && !(flags & PREFETCH) ? find(site->table, address, bytes) : 0;
  if (!entry || !entry->shadow || (entry->from <= address && address + bytes <= entry->to)) return GO_ON;
  u64 offset = address - entry->start;
  u32 *word = entry->shadow + offset / 32, bits = bits_of(offset, bytes);
  if (flags & READ && site->is_checked) {
    u32 missing = bits & ~FRESH(u32, *word) & (used && !(flags & WRITE) ? *used << offset % 32 : ~0u);
    ROLLED for (u32 byte = 0; missing && byte < bytes; byte++)
      if (entry->from <= address + byte && address + byte < entry->to) missing &= ~bits_of(offset + byte, 1);
    Access access = {pc, address, GLOBAL, bytes, flags};
    if (missing) report(site, UNWRITTEN, access, 0, 0, 0);
  }
  if (flags & WRITE) set_bits(word, bits);
  return GO_ON;
}

PATCH initcheck_copy(Site* site, u64 pc, u64 from, u32 to, u32 bytes) {
  Entry* entry = site && site->is_checked ? find(site->table, from, 1) : 0;
  if (!entry || !entry->shadow || (entry->from <= from && from < entry->to)) return GO_ON;
  u64 offset = from - entry->start;
  Access access = {pc, from, GLOBAL, bytes, READ};
  if (!(FRESH(u32, entry->shadow[offset / 32]) & bits_of(offset, 1))) report(site, UNWRITTEN, access, 0, 0, 0);
  return GO_ON;
}

HELPER int touch(Site* site, u64 address, u32 bytes, u32 flags) {
  Entry* entry = site && site->is_checked && !(flags & PREFETCH) ? find(site->table, address, bytes) : 0;
  if (!entry || !entry->shadow) return GO_ON;
  u64 offset = address - entry->start, page = offset >> PAGE_BITS;
  u32 mode = flags & WRITE ? (flags & READ ? 1 : 2) : 0, bits = bits_of(offset, bytes);
  u32* word = entry->shadow + offset / 32 * 3 + mode;
  if ((FRESH(u32, *word) & bits) == bits) return GO_ON;
  u32 old = atomicOr(word, bits);
  u32* summary = entry->shadow + (entry->end - entry->start + 31) / 32 * 3 + page * SUMMARY_WORDS + mode;
  if (old != ~0u && (old | bits) == ~0u) atomicAdd(summary, 2u);
  if (old != 0 || FRESH(u32, *summary) & 1) return GO_ON;
  atomicOr(summary, 1u);
  atomicMin(&entry->from, page);
  atomicMax(&entry->to, page);
  return GO_ON;
}

PATCH streamcheck_global(Site* site, u64 pc, u64 address, u32 bytes, u32 flags, const void* data) {
  return touch(site, address, bytes, flags);
}

PATCH streamcheck_copy(Site* site, u64 pc, u64 from, u32 to, u32 bytes) { return touch(site, from, 1, READ); }
