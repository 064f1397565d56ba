// nancheck's patches, for the kernels that no operator of PyTorch's describes.
//
// A load that finds a NaN or an infinity leaves a note. A store of one is logged with that note, so the host can tell a
// kernel that makes such a value from one that passes it on.
#pragma once

HELPER Cell* cell_of(Site* site, u64 key) { return site->context->cells + key % VALUE_CELLS; }

// A graph's tensors have been freed by the time that it runs, so the table does not say what they hold.
HELPER Entry* typed(Site* site, u64 address, u32 bytes) {
  Entry* entry = find(site->table, address, bytes);
  return entry && !(site->is_node && entry->to) ? entry : 0;
}

// An instruction keeps to one type, which a graph's warm-up has shown. That also spares most accesses the table.
HELPER u32 usual_element(Site* site, u64 pc, u64 address, u32 bytes) {
  // A graph's site may be another kernel's. Elsewhere the kernel tells apart modules that have had the same addresses.
  u64 in_graphs = mix(~0ull, pc), key = site->is_node ? in_graphs : mix(mix(1, site->function), pc);
  Cell known = *cell_of(site, key);
  if (known.key != key) known = load_cell(cell_of(site, key));
  if (known.key == key) return (u32)known.value;
  Entry* entry = typed(site, address, bytes);
  Cell learnt = {key, entry ? entry->from : 0};
  if (entry || !site->is_node) store_cell(cell_of(site, key), learnt);
  learnt.key = in_graphs;
  if (!site->is_node) store_cell(cell_of(site, in_graphs), learnt);
  return (u32)learnt.value;
}

HELPER u32 kinds_in(u32 element, const u8* data, u32 bytes) {
  u32 kinds = 0, size = bytes_of(element);
  ROLLED for (u32 at = 0; element && at + size <= bytes; at += size) {
    u64 word = 0;
    ROLLED for (u32 byte = size; byte > 0; byte--) word = word << 8 | data[at + byte - 1];
    kinds |= kind_of(element, word);
  }
  return kinds;
}

HELPER int may_be_special(u32 element, const u8* data, u32 bytes) {
  if (bytes < 4 || element == FLOAT64 || (u64)data % 4) return 1;
  u64 exponents = exponents_of(element);
  int found = 0;
  ROLLED for (u32 at = 0; at < bytes; at += 4) found |= has_special(exponents, *(const u32*)(data + at));
  return found;
}

HELPER int check_value(Site* site, u64 pc, u64 address, u32 bytes, int writes, const u8* data) {
  if (!site || !site->is_checked || !data) return GO_ON;
  u32 element = usual_element(site, pc, address, bytes);
  if (!element || !may_be_special(element, data, bytes)) return GO_ON;
  Entry* entry = typed(site, address, bytes);
  if (entry || !site->is_node) element = entry ? (u32)entry->from : 0;
  u32 kinds = kinds_in(element, data, bytes);
  u64 launch = launch_key(site);
  ROLLED for (u32 kind = IS_NAN; !writes && kind <= IS_INFINITE; kind++) {
    Cell note = {mix(launch, kind), address};
    if (kinds & kind && load_cell(cell_of(site, note.key)).key != note.key) store_cell(cell_of(site, note.key), note);
  }
  if (!kinds) return GO_ON;
  __threadfence();
  if (!writes) return GO_ON;
  u64 cause = 0;
  ROLLED for (u32 kind = IS_INFINITE; kind >= IS_NAN; kind--) {
    Cell note = load_cell(cell_of(site, mix(launch, kind)));
    if (note.key == mix(launch, kind) && (kind == IS_INFINITE || kinds & IS_NAN)) cause = note.value, kinds |= kind << INPUT_SHIFT;
  }
  u64 once = mix(mix(~launch, entry ? entry->start : pc), kinds);
  if (FRESH(u64, cell_of(site, once)->key) == once || atomicExch(&cell_of(site, once)->key, once) == once) return GO_ON;
  u64 number;
  volatile Sighting* to = next_sighting(site->context, &number);
  to->work = site->table->version, to->site = site->id + 1, to->kinds = kinds, to->index = element, to->pc = pc;
  to->start = entry ? entry->start : address, to->end = entry ? entry->end : address + bytes;
  to->first = address, to->count = entry != 0, to->cause = cause;
  to->block[0] = blockIdx.x, to->block[1] = blockIdx.y, to->block[2] = blockIdx.z, to->thread = thread_number();
  publish(to, number);
  return GO_ON;
}

// What an atomic writes is not known here.
PATCH nancheck_global(Site* site, u64 pc, u64 address, u32 bytes, u32 flags, const u8* data) {
  if (flags & PREFETCH) return GO_ON;
  return check_value(site, pc, address, bytes, !(flags & READ), flags & READ ? (const u8*)address : data);
}

PATCH nancheck_copy(Site* site, u64 pc, u64 from, u32 to, u32 bytes) {
  return check_value(site, pc, from, bytes, 0, (const u8*)from);
}
