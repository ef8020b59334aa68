// What the kernels share: the choice of instruction set, maths that vectorises, and checked operands.
#pragma once

#include <framework/blocks.h>

// A KERNEL is compiled once for each instruction set, and the CPU picks. It must not throw.
#if !defined(__x86_64__) || !defined(__GLIBC__)
#define KERNEL
#elif __GNUC__ >= 12
#define KERNEL __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define KERNEL __attribute__((target_clones("avx512f", "avx2", "default")))
#endif
#define INLINE inline __attribute__((always_inline))

namespace rwkv {

using namespace framework;

inline constexpr int kLine = 16;  // floats in a cache line

INLINE float larger(float a, float b) { return a < b ? b : a; }

// e^x to about an ulp, without a call or a branch. Tiny results are 0, since denormals are slow.
INLINE float exponential(float x) {
  constexpr float kRounder = 0x1.8p23f + 127;  // leaves the result's exponent field in the low bits
  const float bounded = x > 88 ? 88 : x;
  const float rounded = bounded * 1.44269504f + kRounder, n = rounded - kRounder;
  const float r = bounded - n * 0.693359375f + n * 2.12194440e-4f;
  const float series =
      1 + r * (1 + r * (.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
  const float power = __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, rounded) << 23);
  return x < -80 ? 0 : series * power;
}

INLINE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

// One token's channels, from `first` on.
INLINE float* at(const ggml_tensor* x, int64_t token, int64_t first) {
  return static_cast<float*>(x->data) + token * (x->nb[1] / sizeof(float)) + first;
}

// Part of a row lies too far from the same part of the next row for the hardware to see it coming.
INLINE void prefetch(const float* values, int64_t count) {
  for (int64_t i = 0; i < count; i += kLine) __builtin_prefetch(values + i);
}

// Recurrences and blends that treat channels one by one are shared out in bands of this many.
inline constexpr int64_t kBand = 256;

inline int count_bands(int64_t width) { return (width + kBand - 1) / kBand; }

// A weight of exactly `count` floats.
inline Tensor parameter(const Weights& layer, int64_t count, std::string_view child = "weight") {
  const Tensor values = layer.floats(child);
  if (ggml_nelements(values) != count)
    throw Error((layer / child).name() + " must have " + std::to_string(count) + " values");
  return values;
}

inline void require_width(const Weights& block, const std::vector<Tensor>& inputs, int64_t width) {
  if (std::ranges::any_of(inputs, [=](Tensor input) { return input.width() != width; }))
    throw Error("the projections of " + block.name() + " must have " + std::to_string(width) + " outputs");
}

}  // namespace rwkv
