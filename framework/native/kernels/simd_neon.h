// The operations that need intrinsics, for NEON with the dot-product instructions. simd_x86.h describes them.
#pragma once

#include <arm_neon.h>

#include "kernels/vectors.h"

namespace framework::kernels {
namespace {

constexpr bool kMultipliesByLane = true;

INLINE Floats splat(float value) { return vdupq_n_f32(value); }
INLINE Words splat_word(const void* from) { return vdupq_n_u32(load<uint32_t>(from)); }
INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
// NaN if either is, so a NaN in `b` comes through as it does on x86.
INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
INLINE Ints max(Ints a, Ints b) { return vmaxq_s32(a, b); }
INLINE Floats sqrt(Floats x) { return vsqrtq_f32(x); }
INLINE Ints nearest(Floats x) { return vcvtnq_s32_f32(x); }
INLINE float to_float(uint16_t half) { return load<__fp16>(&half); }
INLINE Words as_high_halves(Halves x) { return vshll_n_u16(x, 16); }
INLINE Floats to_floats(Halves x) { return vcvt_f32_f16(vreinterpret_f16_u16(x)); }
INLINE Floats low_half(Words x) { return to_floats(vmovn_u32(x)); }

INLINE void store_bytes(void* to, Ints x) {
  const int16x4_t halves = vqmovn_s32(x);
  store(to, vreinterpret_u32_s8(vqmovn_s16(vcombine_s16(halves, halves)))[0]);
}

INLINE Ints widen_bytes(const void* from) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(load<uint32_t>(from))))));
}

INLINE Words look_up(const int8_t (&table)[16], Words indices) {
  return Words(vqtbl1q_u8(load<ByteQuads>(table), ByteQuads(indices)));
}
INLINE Words as_indices(Words x) { return x & 0x0f0f0f0f; }

// Overloads formats.h's `bits`. Bytes shift on their own here, which often saves the mask.
INLINE Words bits(Words x, int from, int count, int to = 0) {
  const ByteQuads moved = from >= to ? ByteQuads(x) >> (from - to) : ByteQuads(x) << (to - from);
  const bool is_alone = (from == 0 || to == 0) && (from + count == 8 || to + count == 8);
  return is_alone ? Words(moved) : Words(moved) & (((1u << count) - 1) * 0x01010101u << to);
}

INLINE Words select_bits(uint32_t mask, Words a, Words b) { return vbslq_u32(vdupq_n_u32(mask), a, b); }
INLINE Words blend_halves(Words low, Words high) { return select_bits(0xffff, low, high); }

// An index past the table gives 0.
INLINE Words pick_bytes(Words x, Words order) { return Words(vqtbl1q_u8(ByteQuads(x), ByteQuads(order))); }

INLINE Words byte_pair(Words x, int low, int high) {
  return pick_bytes(x, Words(lane_numbers()) * 0x00040004 + (0x80008000 | high << 16 | low));
}

INLINE Ints byte_of(Words x, int byte) {
  return Ints(byte == 3 ? x >> 24 : pick_bytes(x, Words(lane_numbers()) * 4 + (0x80808000 | byte)));
}

INLINE Words multiply_high(HalfPairs x, uint16_t factor) {
  const Words low = vmull_n_u16(vget_low_u16(x), factor), high = vmull_high_n_u16(x, factor);
  return Words(vuzp2q_u16(HalfPairs(low), HalfPairs(high)));
}

template <class Vector>
INLINE Vector swap_lanes(Vector x, int distance) {
  return Vector(distance == 1 ? vrev64q_u32(Words(x)) : vextq_u32(Words(x), Words(x), 2));
}

template <int kDistance, class Vector>
INLINE Vector swap_neighbours(Vector x) {
  return swap_lanes(x, kDistance);
}

INLINE FourWords zip_halves(const void* a, const void* b) {
  const Halves first = load<Halves>(a), second = load<Halves>(b);
  return FourWords(vzip1q_u16(vcombine_u16(first, first), vcombine_u16(second, second)));
}

INLINE FourWords zip_words(FourWords a, FourWords b, bool last) {
  return last ? vzip2q_u32(a, b) : vzip1q_u32(a, b);
}

// A product takes one operand from any lane of a vector, so one load serves four.
template <class Vector>
struct Lane {
  Vector four;
  int index;

  INLINE Lane(Vector vector, int which = 0) : four(vector), index(which) {}
  INLINE operator Vector() const { return Vector{} + four[index]; }
};
using InputWord = Lane<Words>;

INLINE InputWord input_word(const int8_t* slice, int j) { return {load<Words>(slice + j / 4 * 16), j % 4}; }
INLINE Lane<Floats> factor_at(const float* from, int i) { return {load<Floats>(from), i}; }

// Assembly, because GCC surrounds the intrinsics with copies, and loads lanes one by one.
#define BY_LANE(instruction, total, vector, lane)                                  \
  switch (lane.index) {                                                            \
    case 0:                                                                        \
      asm volatile(instruction "[0]" : "+w"(total) : "w"(vector), "w"(lane.four)); \
      break;                                                                       \
    case 1:                                                                        \
      asm volatile(instruction "[1]" : "+w"(total) : "w"(vector), "w"(lane.four)); \
      break;                                                                       \
    case 2:                                                                        \
      asm volatile(instruction "[2]" : "+w"(total) : "w"(vector), "w"(lane.four)); \
      break;                                                                       \
    default:                                                                       \
      asm volatile(instruction "[3]" : "+w"(total) : "w"(vector), "w"(lane.four)); \
  }

INLINE Floats fma(Floats a, Lane<Floats> b, Floats c) {
  BY_LANE("fmla %0.4s, %1.4s, %2.s", c, a, b);
  return c;
}

constexpr bool kTakesSignedWeights = true, kSumsInHalves = false;

INLINE Words add_products(Words total, Words weights, InputWord input) {
  BY_LANE("sdot %0.4s, %1.16b, %2.4b", total, weights, input);
  return total;
}

INLINE Words add_half_products(Words total, Words a, Words b) {
  const SignedPairs x = SignedPairs(a), y = SignedPairs(b);
  return total + Words(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

INLINE void settle(Floats& x) { asm volatile("" : "+w"(x)); }

INLINE void prefetch_line(const void* at) { __builtin_prefetch(at); }
INLINE void prefetch_to_write(const void* at) { __builtin_prefetch(at, 1); }

// Arm's cores stop fetching lines that they see being written whole.
INLINE void store_past_caches(float* to, Floats x) { store(to, x); }
INLINE void finish_streaming() {}

class FlushToZero {
 public:
  INLINE FlushToZero() {
    asm volatile("mrs %0, fpcr" : "=r"(modes_));
    set(modes_ | 1 << 24);
  }
  INLINE ~FlushToZero() { set(modes_); }

 private:
  static INLINE void set(uint64_t modes) { asm volatile("msr fpcr, %0" : : "r"(modes) : "memory"); }
  uint64_t modes_;
};

}  // namespace
}  // namespace framework::kernels
