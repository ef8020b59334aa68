// Activations and norms.
#pragma once

#include "kernels/simd.h"

namespace framework::kernels {
namespace {

// The normal distribution's tail by Abramowitz and Stegun's formula 7.1.26, good to 1e-7.
INLINE Floats gelu_erf(Floats x) {
  const Floats z = Floats(Words(x) & 0x7fffffff) * 0.70710678f;
  const Floats t = 1.f / fma(z, splat(0.3275911f), splat(1));
  Floats series = splat(1.061405429f);
  UNROLL for (float term : {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f}) {
    series = fma(series, t, splat(term));
  }
  const Floats tail = 0.5f * series * t * exp(-z * z);
  return x * (x < 0 ? tail : 1.f - tail);
}

void activate(Activation activation, float* x, const float* factor, int64_t count) {
  const auto each = [&](auto function) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      const Floats value = function(load<Floats>(x + i));
      store(x + i, factor ? value * load<Floats>(factor + i) : value);
    }
    if (i == count) return;
    Floats rest = {};
    std::memcpy(&rest, x + i, (count - i) * sizeof(float));
    rest = function(rest);
    for (int lane = 0; i < count; ++i, ++lane) x[i] = factor ? rest[lane] * factor[i] : rest[lane];
  };
  switch (activation) {
    case Activation::kNone:
      return each([](Floats v) { return v; });
    case Activation::kSilu:
      return each([](Floats v) { return v * sigmoid(v); });
    case Activation::kGeluTanh:
      return each(
          [](Floats v) { return v * sigmoid(v * fma(v * v, splat(0.07135482f), splat(1.59576912f))); });
    case Activation::kGeluErf:
      return each([](Floats v) { return gelu_erf(v); });
    case Activation::kRelu:
      return each([](Floats v) { return max(Floats{}, v); });
    case Activation::kReluSquared:
      return each([](Floats v) { return max(Floats{}, v) * v; });
    case Activation::kTanh:
      return each([](Floats v) { return tanh(v); });
    case Activation::kSigmoid:
      return each([](Floats v) { return sigmoid(v); });
  }
}

// `term` takes a float or a vector of them.
template <class Term>
INLINE float mean_of(const float* x, int64_t width, Term term) {
  Floats sums[2] = {};
  int64_t i = 0;
  for (; i + 2 * kLanes <= width; i += 2 * kLanes) {
    UNROLL for (int v = 0; v < 2; ++v) sums[v] += term(load<Floats>(x + i + v * kLanes));
  }
  float sum = sum_of(sums[0] + sums[1]);
  for (; i < width; ++i) sum += term(x[i]);
  return sum / width;
}

void normalise(const float* x, const float* weight, const float* bias, bool centre, float epsilon,
               int64_t width, float* __restrict out) {
  const float mean = centre ? mean_of(x, width, [](auto v) { return v; }) : 0;
  const float variance = mean_of(x, width, [mean](auto v) { return (v - mean) * (v - mean); });
  const float scale = 1 / __builtin_sqrtf(variance + epsilon);
  for (int64_t i = 0; i < width; ++i)
    out[i] = (x[i] - mean) * scale * (weight ? weight[i] : 1) + (bias ? bias[i] : 0);
}

}  // namespace
}  // namespace framework::kernels
