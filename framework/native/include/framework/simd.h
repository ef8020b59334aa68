// For a plugin's own kernels: the choice of instruction set, and maths that a `#pragma omp simd` loop can
// vectorise.
#pragma once

#include <cstdint>

// A function marked FRAMEWORK_KERNEL is compiled once for each instruction set, and the CPU picks. It must
// not throw. What it calls should be FRAMEWORK_INLINE, to be compiled with it.
#if !defined(__x86_64__) || !defined(__GLIBC__)
#define FRAMEWORK_KERNEL
#elif __GNUC__ >= 12
#define FRAMEWORK_KERNEL __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define FRAMEWORK_KERNEL __attribute__((target_clones("avx512f", "avx2", "default")))
#endif
#define FRAMEWORK_INLINE inline __attribute__((always_inline))

namespace framework::simd {

inline constexpr int kLine = 16;  // floats in a cache line

FRAMEWORK_INLINE float larger(float a, float b) { return a < b ? b : a; }

// e^x to about an ulp, without a call or a branch. Tiny results are 0, since denormals are slow.
FRAMEWORK_INLINE float exponential(float x) {
  constexpr float kRounder = 0x1.8p23f + 127;  // leaves the result's exponent field in the low bits
  const float bounded = x > 88 ? 88 : x;
  const float rounded = bounded * 1.44269504f + kRounder, n = rounded - kRounder;
  const float r = bounded - n * 0.693359375f + n * 2.12194440e-4f;
  const float series =
      1 + r * (1 + r * (.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
  const float power = __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, rounded) << 23);
  return x < -80 ? 0 : series * power;
}

FRAMEWORK_INLINE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

// Part of a row lies too far from the same part of the next row for the hardware to see it coming.
FRAMEWORK_INLINE void prefetch(const float* values, int64_t count) {
  for (int64_t i = 0; i < count; i += kLine) __builtin_prefetch(values + i);
}

}  // namespace framework::simd
