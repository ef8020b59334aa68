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
  int64_t i = 0;
  const auto each = [&](auto function) {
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
  // For those that are times(v) * sigmoid(of(v)).
  const auto sigmoids = [&](auto times, auto of) {
    for (; i + kExponentials * kLanes <= count; i += kExponentials * kLanes) {
      Floats powers[kExponentials];
      UNROLL for (int v = 0; v < kExponentials; ++v) powers[v] = -of(load<Floats>(x + i + v * kLanes));
      exponentiate(powers);
      UNROLL for (int v = 0; v < kExponentials; ++v) {
        const int64_t at = i + v * kLanes;
        const Floats value = times(load<Floats>(x + at)) * (1.f / (1.f + powers[v]));
        store(x + at, factor ? value * load<Floats>(factor + at) : value);
      }
    }
    each([&](Floats v) { return times(v) * sigmoid(of(v)); });
  };
  const auto same = [](Floats v) { return v; };
  switch (activation) {
    case Activation::kNone:
      return each(same);
    case Activation::kSilu:
      return sigmoids(same, same);
    case Activation::kGeluTanh:
      return sigmoids(same, [](Floats v) { return v * fma(v * v, splat(0.07135482f), splat(1.59576912f)); });
    case Activation::kGeluErf:
      return each([](Floats v) { return gelu_erf(v); });
    case Activation::kRelu:
      return each([](Floats v) { return max(Floats{}, v); });
    case Activation::kReluSquared:
      return each([](Floats v) { return max(Floats{}, v) * v; });
    case Activation::kTanh:
      return each([](Floats v) { return tanh(v); });
    case Activation::kSigmoid:
      return sigmoids([](Floats) { return splat(1); }, same);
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

void normalise(const Norm& job, const float* x, float* out) {
  const int64_t width = job.width, size = job.size;
  const float *weight = job.weight, *bias = job.bias;
  // Several runs at a time, because a short one would only wait for its square root.
  for (int64_t first = 0; first < width; first += kLanes * size) {
    const int count = least((width - first) / size, kLanes);
    Floats means = {}, variances = {};
    for (int run = 0; run < count; ++run) {
      const float* own = x + first + run * size;
      const float mean = job.centre ? mean_of(own, size, [](auto v) { return v; }) : 0;
      const float variance = mean_of(own, size, [mean](auto v) { return (v - mean) * (v - mean); });
      means = lane_numbers() == run ? splat(mean) : means;
      variances = lane_numbers() == run ? splat(variance) : variances;
    }
    const Floats scales = 1 / sqrt(variances + job.epsilon);
    for (int run = 0; run < count; ++run) {
      const int64_t start = first + run * size, place = job.is_wide ? start : 0;
      const auto apply = [&, mean = means[run], scale = scales[run]]<class Lanes>(int64_t i) INLINED {
        Lanes y = (load<Lanes>(x + start + i) - mean) * scale;
        if (weight) y *= load<Lanes>(weight + place + i);
        store(out + start + i, y + (bias ? load<Lanes>(bias + place + i) : Lanes{}));
      };
      int64_t i = 0;
      for (; i + kLanes <= size; i += kLanes) apply.operator()<Floats>(i);
      for (; i < size; ++i) apply.operator()<float>(i);
    }
  }
}

}  // namespace
}  // namespace framework::kernels
