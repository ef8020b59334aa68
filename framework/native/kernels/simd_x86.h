// The operations that need intrinsics, for AVX2 and AVX-512.
#pragma once

// GCC 12 warns about the deliberately undefined operands inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "kernels/vectors.h"

namespace framework::kernels {
namespace {

#ifdef __AVX512F__
#define INTRINSIC(name) _mm512_##name
using Raw = __m512i;
using RawHalves = __m256i;
#else
#define INTRINSIC(name) _mm256_##name
using Raw = __m256i;
using RawHalves = __m128i;
#endif

constexpr bool kMultipliesByLane = false;

INLINE Floats splat(float value) { return INTRINSIC(set1_ps)(value); }
INLINE Words splat_word(const void* from) { return Words(INTRINSIC(set1_epi32)(load<int32_t>(from))); }
// Word `j` of a slice of inputs, as a product of bytes takes it.
INLINE Words input_word(const int8_t* slice, int j) { return splat_word(slice + 4 * j); }
INLINE Floats factor_at(const float* from, int i) { return splat(from[i]); }
INLINE Floats fma(Floats a, Floats b, Floats c) { return INTRINSIC(fmadd_ps)(a, b, c); }
// Gives `b` if either is NaN.
INLINE Floats max(Floats a, Floats b) { return INTRINSIC(max_ps)(a, b); }
INLINE Floats min(Floats a, Floats b) { return INTRINSIC(min_ps)(a, b); }
INLINE Ints max(Ints a, Ints b) { return Ints(INTRINSIC(max_epi32)(Raw(a), Raw(b))); }
INLINE Floats sqrt(Floats x) { return INTRINSIC(sqrt_ps)(x); }
INLINE Ints nearest(Floats x) { return Ints(INTRINSIC(cvtps_epi32)(x)); }
INLINE float to_float(uint16_t half) { return _cvtsh_ss(half); }
INLINE Words as_high_halves(Halves x) { return Words(INTRINSIC(cvtepu16_epi32)(RawHalves(x))) << 16; }
INLINE Floats to_floats(Halves x) { return INTRINSIC(cvtph_ps)(RawHalves(x)); }
// GCC narrows its own vector types a lane at a time.
#ifdef __AVX512F__
INLINE Floats low_half(Words x) { return to_floats(Halves(_mm512_cvtepi32_epi16(Raw(x)))); }
INLINE void store_bytes(void* to, Ints x) { store(to, _mm512_cvtsepi32_epi8(Raw(x))); }
#else
INLINE __m128i narrowed(Ints x) {
  return _mm_packs_epi32(_mm256_castsi256_si128(Raw(x)), _mm256_extracti128_si256(Raw(x), 1));
}
INLINE Floats low_half(Words x) { return to_floats(Halves(narrowed(Ints(x << 16) >> 16))); }
INLINE void store_bytes(void* to, Ints x) { _mm_storeu_si64(to, _mm_packs_epi16(narrowed(x), narrowed(x))); }
#endif
INLINE Ints widen_bytes(const void* from) {
  __m128i bytes = {};
  std::memcpy(&bytes, from, kLanes);
  return Ints(INTRINSIC(cvtepi8_epi32)(bytes));
}

// Each byte, which is below 128, is replaced by the entry of `table` that its low four bits name.
INLINE Words look_up(const int8_t (&table)[16], Words indices) {
  Words entries;
  UNROLL for (int i = 0; i < kLanes; ++i) entries[i] = load<uint32_t>(table + i % 4 * 4);
  return Words(INTRINSIC(shuffle_epi8)(Raw(entries), Raw(indices)));
}

// Makes any bytes below 128 fit for `look_up`, which on Arm reads more than four bits.
INLINE Words as_indices(Words x) { return x; }

// The bits of `a` where `mask` has ones, and of `b` elsewhere.
INLINE Words select_bits(uint32_t mask, Words a, Words b) {
#ifdef __AVX512F__
  return Words(_mm512_ternarylogic_epi32(Raw(a), Raw(b), _mm512_set1_epi32(mask), 0xe4));
#else
  return (a & mask) | (b & ~mask);
#endif
}

// The low half of each word of `low`, under the high half of `high`'s.
INLINE Words blend_halves(Words low, Words high) {
#ifdef __AVX512F__
  return select_bits(0xffff, low, high);
#else
  return Words(_mm256_blend_epi16(Raw(low), Raw(high), 0xaa));
#endif
}

// Two bytes of each word, widened to its halves.
INLINE Words byte_pair(Words x, int low, int high) {
  const Words order = Words(lane_numbers() % 4) * 0x00040004 + (0x80008000 | high << 16 | low);
  return Words(INTRINSIC(shuffle_epi8)(Raw(x), Raw(order)));
}

// One byte of each word.
INLINE Ints byte_of(Words x, int byte) {
  const Words order = Words(lane_numbers() % 4) * 4 + (0x80808000 | byte);
  return Ints(byte == 0   ? x & 0xff
              : byte == 3 ? x >> 24
                          : Words(INTRINSIC(shuffle_epi8)(Raw(x), Raw(order))));
}

// The upper 16 bits of each half's product.
INLINE Words multiply_high(HalfPairs x, uint16_t factor) {
  return Words(INTRINSIC(mulhi_epu16)(Raw(x), INTRINSIC(set1_epi16)(factor)));
}

// `add_products` is `total` plus the products of each word's bytes, and `add_half_products` of its signed
// halves. Inputs are signed, and never -128.
#if defined(__AVX512VNNI__) || defined(KERNELS_AVX_VNNI)
constexpr bool kTakesSignedWeights = false, kSumsInHalves = false;

// Assembly, because GCC surrounds the intrinsics with copies.
#ifdef __AVX512VNNI__
#define VNNI(name, total, a, b) asm volatile(name " %2, %1, %0" : "+v"(total) : "v"(a), "v"(b))
#else
#define VNNI(name, total, a, b) asm volatile("%{vex%} " name " %2, %1, %0" : "+x"(total) : "x"(a), "x"(b))
#endif

INLINE Words add_products(Words total, Words weights, Words inputs) {
  VNNI("vpdpbusd", total, weights, inputs);
  return total;
}

INLINE Words add_half_products(Words total, Words a, Words b) {
  VNNI("vpdpwssd", total, a, b);
  return total;
}
#else
constexpr bool kTakesSignedWeights = true, kSumsInHalves = true;

// Keeps the compiler from regrouping sums, which spills registers.
INLINE Words settled(Words total) {
  asm volatile("" : "+x"(total));
  return total;
}

INLINE Words add_half_products(Words total, Words a, Words b) {
  return settled(total + Words(_mm256_madd_epi16(Raw(a), Raw(b))));
}

INLINE Words byte_magnitudes(Words x) { return Words(_mm256_abs_epi8(Raw(x))); }

// For weights of 0 to 128, and any inputs.
INLINE Words add_magnitude_products(Words total, Words weights, Words inputs) {
  return add_half_products(total, Words(_mm256_maddubs_epi16(Raw(weights), Raw(inputs))), Words{} + 0x10001);
}

INLINE Words add_products(Words total, Words weights, Words inputs) {
  const Words signed_inputs = Words(_mm256_sign_epi8(Raw(inputs), Raw(weights)));
  return add_magnitude_products(total, byte_magnitudes(weights), signed_inputs);
}

// Twice as fast, for weights of 0 to 127: each half of `total` gets its own two products, and may wrap.
INLINE Words add_products_in_halves(Words total, Words weights, Words inputs) {
  return settled(Words(HalfPairs(total) + HalfPairs(_mm256_maddubs_epi16(Raw(weights), Raw(inputs)))));
}
#endif

// Lane i of the result is lane i ^ distance.
template <class Vector>
INLINE Vector swap_lanes(Vector x, int distance) {
#ifdef __AVX512F__
  return Vector(_mm512_permutexvar_epi32(Raw(lane_numbers() ^ distance), Raw(x)));
#else
  return Vector(_mm256_permutevar8x32_epi32(Raw(x), Raw(lane_numbers() ^ distance)));
#endif
}

// The same for a distance of 1 or 2, which needs no indices.
template <int kDistance, class Vector>
INLINE Vector swap_neighbours(Vector x) {
  return Vector(INTRINSIC(permute_ps)(Floats(x), kDistance == 2 ? 0x4e : 0xb1));
}

// Four halves from each place, in turns.
INLINE FourWords zip_halves(const void* a, const void* b) {
  return FourWords(_mm_unpacklo_epi16(_mm_loadu_si64(a), _mm_loadu_si64(b)));
}

// The first or the last two words of each, in turns.
INLINE FourWords zip_words(FourWords a, FourWords b, bool last) {
  return FourWords(last ? _mm_unpackhi_epi32(__m128i(a), __m128i(b))
                        : _mm_unpacklo_epi32(__m128i(a), __m128i(b)));
}

// Keeps the compiler from moving this value's computation past other such points.
INLINE void settle(Floats& x) { asm volatile("" : "+v"(x)); }

// Volatile, or the compiler gathers a loop's prefetches into one burst, and memory idles after it.
INLINE void prefetch_line(const void* at) { asm volatile("prefetcht0 %a0" : : "p"(at)); }
INLINE void prefetch_to_write(const void* at) { asm volatile("prefetchw %a0" : : "p"(at)); }

// `to` is aligned. Other threads see such stores only after `finish_streaming`.
INLINE void store_past_caches(float* to, Floats x) { INTRINSIC(stream_ps)(to, x); }
INLINE void finish_streaming() { _mm_sfence(); }

// While one lives, this thread's denormal results become 0.
class FlushToZero {
 public:
  INLINE FlushToZero() { _mm_setcsr(modes_ | _MM_FLUSH_ZERO_ON); }
  INLINE ~FlushToZero() { _mm_setcsr(modes_); }

 private:
  const unsigned modes_ = _mm_getcsr();
};

}  // namespace
}  // namespace framework::kernels
