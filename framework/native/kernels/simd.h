// The vector types of the instruction set being compiled, and the few operations that need intrinsics.
//
// This header and those built on it keep everything in an unnamed namespace: the linker must never pick one
// instruction set's copy of a function for another's caller.
#pragma once

// GCC 12 warns about the deliberately undefined operands inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstring>
#include <initializer_list>

#include "kernels/kernels.h"

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))  // for a lambda
#define UNROLL _Pragma("GCC unroll 64")

#ifdef __AVX512F__
#define INTRINSIC(name) _mm512_##name
#else
#define INTRINSIC(name) _mm256_##name
#endif

namespace framework::kernels {
namespace {

#ifdef __AVX512F__
constexpr int kLanes = 16;
constexpr int kRegisters = 32;
using Raw = __m512i;
using RawHalves = __m256i;
#else
constexpr int kLanes = 8;
constexpr int kRegisters = 16;
using Raw = __m256i;
using RawHalves = __m128i;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
using ByteQuads = uint8_t __attribute__((vector_size(4 * kLanes)));
using HalfPairs = uint16_t __attribute__((vector_size(4 * kLanes)));
using SignedPairs = int16_t __attribute__((vector_size(4 * kLanes)));

template <class T>
INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

INLINE Floats splat(float value) { return INTRINSIC(set1_ps)(value); }
INLINE Words splat_word(const void* from) { return Words(INTRINSIC(set1_epi32)(load<int32_t>(from))); }
INLINE Floats fma(Floats a, Floats b, Floats c) { return INTRINSIC(fmadd_ps)(a, b, c); }
// Gives `b` if either is NaN.
INLINE Floats max(Floats a, Floats b) { return INTRINSIC(max_ps)(a, b); }
INLINE Floats min(Floats a, Floats b) { return INTRINSIC(min_ps)(a, b); }
INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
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
INLINE Floats load_bytes(const void* from) { return to_floats(widen_bytes(from)); }

// Each byte, which is below 128, is replaced by the entry of `table` that its low four bits name.
INLINE Words look_up(const int8_t (&table)[16], Words indices) {
  Words entries;
  UNROLL for (int i = 0; i < kLanes; ++i) entries[i] = load<uint32_t>(table + i % 4 * 4);
  return Words(INTRINSIC(shuffle_epi8)(Raw(entries), Raw(indices)));
}

INLINE Ints lane_numbers() {
  Ints numbers;
  UNROLL for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers;
}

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

INLINE Words add_bytes(Words a, Words b) { return Words(ByteQuads(a) + ByteQuads(b)); }

// The upper 16 bits of each half's product.
INLINE Words multiply_high(HalfPairs x, uint16_t factor) {
  return Words(INTRINSIC(mulhi_epu16)(Raw(x), INTRINSIC(set1_epi16)(factor)));
}

INLINE Raw swap_lanes(Raw x, int distance) {
#ifdef __AVX512F__
  return _mm512_permutexvar_epi32(Raw(lane_numbers() ^ distance), x);
#else
  return _mm256_permutevar8x32_epi32(x, Raw(lane_numbers() ^ distance));
#endif
}

INLINE void transpose(Floats (&square)[kLanes]) {
  UNROLL for (int distance = 1; distance < kLanes; distance *= 2) {
    const Ints upper = (lane_numbers() & distance) != 0;
    UNROLL for (int i = 0; i < kLanes; ++i) {
      if (i & distance) continue;
      const Floats a = square[i], b = square[i + distance];
      square[i] = upper ? Floats(swap_lanes(Raw(b), distance)) : a;
      square[i + distance] = upper ? b : Floats(swap_lanes(Raw(a), distance));
    }
  }
}

template <class Vector, class Combine>
INLINE auto reduce(Vector x, Combine combine) {
  if constexpr (kLanes == 16) x = combine(x, Vector(swap_lanes(Raw(x), 8)));
  x = combine(x, Vector(swap_lanes(Raw(x), 4)));
  x = combine(x, Vector(INTRINSIC(permute_ps)(Floats(x), 0x4e)));
  return combine(x, Vector(INTRINSIC(permute_ps)(Floats(x), 0xb1)))[0];
}

// Lane i of the result is all the lanes of vector i, combined.
template <class Vector, class Combine>
INLINE Vector reduce_each(Vector (&vectors)[kLanes], Combine combine) {
  UNROLL for (int distance = 1; distance < kLanes; distance *= 2) {
    const Ints upper = (lane_numbers() & distance) != 0;
    UNROLL for (int i = 0; i < kLanes; i += 2 * distance) {
      const Vector a = vectors[i], b = vectors[i + distance];
      vectors[i] = combine(upper ? b : a, Vector(swap_lanes(Raw(upper ? a : b), distance)));
    }
  }
  return vectors[0];
}

template <class Vector>
INLINE auto sum_of(Vector x) {
  return reduce(x, [](Vector a, Vector b) { return a + b; });
}

INLINE float max_of(Floats x) {
  return reduce(x, [](Floats a, Floats b) { return max(a, b); });
}

// e^x to about 2e-7. Exactly 1 at 0 and exactly 0 far below it, which masks and merges rely on. Several
// vectors go step by step together, because one's chain is too long for the processor to overlap with the
// next.
template <int kCount>
INLINE void exponentiate(Floats (&x)[kCount]) {
  constexpr float kRounder = 12582912.f + 127;  // 1.5 * 2^23 leaves n + 127 in the low bits
  Floats shifted[kCount], r[kCount], series[kCount];
  const auto each = [](auto step) INLINED { UNROLL for (int i = 0; i < kCount; ++i) step(i); };
  each([&](int i) INLINED { x[i] = max(splat(-88.f), min(splat(88.f), x[i])); });
  each([&](int i) INLINED { shifted[i] = fma(x[i], splat(1.44269504f), splat(kRounder)); });
  each([&](int i) INLINED {
    const Floats n = shifted[i] - kRounder;
    r[i] = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x[i]));
    series[i] = splat(1.f / 720);
  });
  UNROLL for (float term : {1.f / 120, 1.f / 24, 1.f / 6, .5f, 1.f, 1.f}) {
    each([&](int i) INLINED {
      series[i] = fma(series[i], r[i], splat(term));
      asm volatile("" : "+v"(series[i]));  // or the compiler puts each chain back together
    });
  }
  // Results near the denormal range become 0: arithmetic on them is slow on many CPUs.
  each([&](int i) INLINED { x[i] = x[i] < -80.f ? Floats{} : series[i] * Floats(Words(shifted[i]) << 23); });
}

constexpr int kExponentials = kRegisters / 8;  // as many as fit in registers

INLINE Floats exp(Floats x) {
  Floats one[] = {x};
  exponentiate(one);
  return one[0];
}

INLINE Floats sigmoid(Floats x) { return 1.f / (1.f + exp(-x)); }
INLINE Floats tanh(Floats x) { return fma(sigmoid(x + x), splat(2), splat(-1)); }

// Asks for `kBytes` that a stream will reach soon. The hardware's own prefetcher stops at page ends.
template <int kBytes>
INLINE void prefetch(const std::byte* from) {
  UNROLL for (int line = 0; line < kBytes; line += 64) {
    // Volatile, or the compiler gathers a loop's prefetches into one burst, and memory idles after it.
    asm volatile("prefetcht0 %a0" : : "p"(from + line));
  }
}

// Reads from each cache line of `kBytes`, in order.
template <int kBytes>
INLINE void touch(const std::byte* from) {
  UNROLL for (int line = 0; line < kBytes; line += 64) asm volatile("" : : "r"(load<uint32_t>(from + line)));
}

}  // namespace
}  // namespace framework::kernels
