// Tells the host of an error: the first at each instruction in full, and the rest as a count.
#pragma once

// What a patch returns. An access that is stopped does not happen, so the GPU neither faults nor corrupts memory.
enum { GO_ON, STOP_WARP };

typedef struct {
  u64 pc, address;
  u32 space, bytes, flags;
} Access;

// The seed must be a constant or a hash, since pairs of small numbers would clash.
HELPER u64 mix(u64 seed, u64 value) {
  u64 x = (seed ^ value) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 32) * 0xd6e8feb86659fd93ull;
  return x ^ x >> 32;
}

// Only the low bits of another instruction's address are kept. It is taken to be near this one.
HELPER u64 near_pc(u64 pc, u32 low, u32 bits) { return pc + ((int)((low - (u32)pc) << (32 - bits)) >> (32 - bits)); }

HELPER void report(Site* site, u32 kind, Access access, u64 other_pc, u32 other_thread, u32 limit) {
  // Registers that this rare path needs would be saved on every access, so its values wait in memory.
  struct {
    Access access;
    u64 other_pc;
    u32 kind, other_thread, limit;
  } kept = {access, other_pc, kind, other_thread, limit};
  KEEP_IN_MEMORY(kept);
  Context* context = site->context;
  Mailbox* mailbox = context->mailbox;
  u64 key = mix(mix(mix(1, access.pc), other_pc), (u64)site->id << 8 | kind) | 1, found;
  u32 slot = (u32)(key >> 32) % REPORTS, tries = 0;
  ROLLED while ((found = atomicCAS(&context->keys[slot], 0ull, key)) != 0 && found != key) {
    slot = (slot + 1) % REPORTS;
    if (++tries == 64) {
      FRESH(u32, mailbox->is_full) = 1;
      return;
    }
  }
  // Each count crosses the bus, so a flood is cut short.
  if (FRESH(u32, context->counts[slot]) < MOST_COUNTED && atomicAdd(&context->counts[slot], 1u) < MOST_COUNTED)
    atomicAdd(&mailbox->counts[slot], 1u);
  // The first access may be to a variable, and fine, so the host also judges the outermost two.
  ROLLED for (u32 side = 0; site->is_lenient && side < 2; side++) {
    u64 end = side ? ~kept.access.address : kept.access.address;
    if (FRESH(u64, context->ends[slot][side]) >= end) continue;
    atomicMax(&context->ends[slot][side], end);
    atomicMax(&mailbox->ends[slot][side], end);
  }
  if (found != 0) return;
  volatile Report* to = &mailbox->reports[atomicAdd(&context->used, 1u)];
  to->slot = slot, to->kind = kept.kind, to->site = site->id, to->version = site->table->version;
  to->pc = kept.access.pc, to->address = kept.access.address, to->space = kept.access.space;
  to->bytes = kept.access.bytes, to->flags = kept.access.flags;
  to->other_pc = kept.other_pc, to->other_thread = kept.other_thread, to->limit = kept.limit;
  to->block[0] = blockIdx.x, to->block[1] = blockIdx.y, to->block[2] = blockIdx.z;
  to->thread[0] = threadIdx.x, to->thread[1] = threadIdx.y, to->thread[2] = threadIdx.z;
  __threadfence_system();
  to->is_ready = 1;
}
