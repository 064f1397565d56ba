// Tells NaNs and infinities by their bits, and logs them for the host.
#pragma once

HELPER u32 bytes_of(u32 element) { return element == FLOAT64 ? 8 : element == FLOAT32 ? 4 : element <= BFLOAT16 ? 2 : 1; }

// The bits that are all set in a value that is not finite, for each of a word's elements.
HELPER u64 exponents_of(u32 element) {
  return element == FLOAT32    ? 0x7f8000007f800000ull
         : element == BFLOAT16 ? 0x7f807f807f807f80ull
         : element == FLOAT16  ? 0x7c007c007c007c00ull
         : element == FLOAT64  ? 0x7ff0000000000000ull
         : element == E5M2     ? 0x7c7c7c7c7c7c7c7cull
                               : 0x7f7f7f7f7f7f7f7full;
}

// Adding one to an exponent of all ones carries into the sign.
HELPER int has_special(u64 exponents, u64 word) {
  return (((word & exponents) + (exponents & ~(exponents << 1))) & exponents << 1 & ~exponents) != 0;
}

// Of the element in the word's lowest bytes. E4M3 has no infinity.
HELPER u32 kind_of(u32 element, u64 word) {
  u64 magnitude = ~0ull >> (65 - 8 * bytes_of(element)), infinity = exponents_of(element) & magnitude;
  if ((word & magnitude) < infinity) return 0;
  return (word & magnitude) > infinity || element == E4M3 ? IS_NAN : IS_INFINITE;
}

// The host reads an entry once `publish` has given it its number.
HELPER volatile Sighting* next_sighting(Context* context, u64* number) {
  *number = atomicAdd(&context->logged, 1ull) + 1;
  return &context->log[(*number - 1) % SIGHTINGS];
}

HELPER void publish(volatile Sighting* sighting, u64 number) {
  __threadfence_system();
  sighting->number = number;
}
