// Vector arithmetic for any instruction set, on top of the few operations that each has its own way to do.
#pragma once

#ifdef __aarch64__
#include "kernels/simd_neon.h"
#else
#include "kernels/simd_x86.h"
#endif

namespace framework::kernels {
namespace {

INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
INLINE Floats load_bytes(const void* from) { return to_floats(widen_bytes(from)); }
INLINE Words add_bytes(Words a, Words b) { return Words(ByteQuads(a) + ByteQuads(b)); }

INLINE void transpose(Floats (&square)[kLanes]) {
  UNROLL for (int distance = 1; distance < kLanes; distance *= 2) {
    const Ints upper = (lane_numbers() & distance) != 0;
    UNROLL for (int i = 0; i < kLanes; ++i) {
      if (i & distance) continue;
      const Floats a = square[i], b = square[i | distance];
      square[i] = upper ? swap_lanes(b, distance) : a;
      square[i | distance] = upper ? b : swap_lanes(a, distance);
    }
  }
}

template <class Vector, class Combine>
INLINE auto reduce(Vector x, Combine combine) {
  if constexpr (kLanes == 16) x = combine(x, swap_lanes(x, 8));
  if constexpr (kLanes >= 8) x = combine(x, swap_lanes(x, 4));
  x = combine(x, swap_neighbours<2>(x));
  return combine(x, swap_neighbours<1>(x))[0];
}

// Lane i of the result is all the lanes of vector i, combined.
template <class Vector, class Combine>
INLINE Vector reduce_each(Vector (&vectors)[kLanes], Combine combine) {
  UNROLL for (int distance = 1; distance < kLanes; distance *= 2) {
    const Ints upper = (lane_numbers() & distance) != 0;
    UNROLL for (int i = 0; i < kLanes; i += 2 * distance) {
      const Vector a = vectors[i], b = vectors[i + distance];
      vectors[i] = combine(upper ? b : a, swap_lanes(upper ? a : b, distance));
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
      settle(series[i]);  // or the compiler puts each chain back together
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
  UNROLL for (int line = 0; line < kBytes; line += 64) prefetch_line(from + line);
}

// Reads from each cache line of `kBytes`, in order.
template <int kBytes>
INLINE void touch(const std::byte* from) {
  UNROLL for (int line = 0; line < kBytes; line += 64) asm volatile("" : : "r"(load<uint32_t>(from + line)));
}

}  // namespace
}  // namespace framework::kernels
