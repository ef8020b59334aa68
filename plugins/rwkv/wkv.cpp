#include "wkv.h"

#include <cstring>
#include <memory>

#include "wkv_ggml.h"

namespace rwkv {
namespace {

// A running softmax: its numerator and denominator are held divided by e^peak, so that neither overflows.
FRAMEWORK_KERNEL void average_band(const ggml_tensor* out, Parameters parameters, const Run& run) {
  const int64_t width = out->ne[0], first = run.part * kBand,
                size = width - first < kBand ? width - first : kBand;
  const float *decay = at(parameters[kDecay], 0, first), *bonus = at(parameters[kBonus], 0, first);
  float *numerator = run.after + first, *denominator = numerator + width, *peak = denominator + width;
  for (int64_t start = first; start < 3 * width; start += width)
    std::memcpy(run.after + start, run.before + start, size * sizeof(float));
  for (int64_t i = 0; run.position == 0 && i < size; ++i) peak[i] = -1e30f;

  for (int64_t token = run.first; token < run.first + run.count; ++token) {
    const float *r = at(out->src[kR], token, first), *k = at(out->src[kK], token, first),
                *v = at(out->src[kV], token, first);
    float* y = at(out, token, first);
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) {
      float top = larger(peak[i], bonus[i] + k[i]);
      float past = exponential(peak[i] - top), now = exponential(bonus[i] + k[i] - top);
      y[i] = sigmoid(r[i]) * (past * numerator[i] + now * v[i]) / (past * denominator[i] + now);
      top = larger(peak[i] + decay[i], k[i]);
      past = exponential(peak[i] + decay[i] - top), now = exponential(k[i] - top);
      numerator[i] = past * numerator[i] + now * v[i];
      denominator[i] = past * denominator[i] + now;
      peak[i] = top;
    }
  }
}

// One token's step in one head, whose state is a matrix with a row for each key channel:
//   state = diag(w) · state + k · vᵀ - erase · (probeᵀ · state)
// Only version 7 has the last term. It reads y = rᵀ · state after the step, and the others before.
struct Step {
  int64_t size;
  const float *r, *k, *v, *w, *probe, *erase;
  const float* before;
  float *after, *y;
};

// Columns are independent, so a strip of them keeps its sums in registers. Returns where it stopped.
template <bool kErases, int kStrip>
FRAMEWORK_INLINE int64_t advance_strips(const Step step, int64_t column) {
  const int64_t n = step.size;
  for (; column + kStrip <= n; column += kStrip) {
    float v[kStrip], y[kStrip] = {}, probed[kStrip] = {};
    for (int c = 0; c < kStrip; ++c) v[c] = step.v[column + c];
    for (int64_t i = 0; kErases && i < n; ++i) {
      const float probe = step.probe[i], *before = step.before + i * n + column;
#pragma omp simd
      for (int c = 0; c < kStrip; ++c) probed[c] += probe * before[c];
    }
    for (int64_t i = 0; i < n; ++i) {
      const float r = step.r[i], k = step.k[i], w = step.w[i], erase = kErases ? step.erase[i] : 0;
      const float* before = step.before + i * n + column;
      float* after = step.after + i * n + column;
#pragma omp simd
      for (int c = 0; c < kStrip; ++c) {
        float cell = before[c] * w + v[c] * k;
        if constexpr (kErases) cell -= probed[c] * erase;
        y[c] += r * (kErases ? cell : before[c]);
        after[c] = cell;
      }
    }
    for (int c = 0; c < kStrip; ++c) step.y[column + c] = y[c];
  }
  return column;
}

template <bool kErases>
FRAMEWORK_INLINE void advance(const Step& step) {
  advance_strips<kErases, 1>(step, advance_strips<kErases, 16>(step, advance_strips<kErases, 64>(step, 0)));
}

FRAMEWORK_INLINE float sum_of_products(const float* a, const float* b, const float* c, int64_t size) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < size; ++i) sum += a[i] * b[i] * c[i];
  return sum;
}

FRAMEWORK_INLINE void normalise(const Heads& heads, Parameters parameters, int64_t first, float* y) {
  const int64_t n = heads.size;
  const float *weight = at(parameters[kNormWeight], 0, first), *bias = at(parameters[kNormBias], 0, first);
  float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < n; ++i) sum += y[i];
  const float mean = sum / n;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < n; ++i) squares += (y[i] - mean) * (y[i] - mean);
  const float scale = 1 / __builtin_sqrtf(squares / n + heads.epsilon);
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) y[i] = (y[i] - mean) * scale * weight[i] + bias[i];
}

// Begins a token: asks for the next one's channels, and returns where the head's state goes. Until the last
// token that is `working`, which is aligned and already in the cache.
FRAMEWORK_INLINE float* begin_token(const ggml_tensor* out, const Run& run, int64_t token, int64_t size,
                                    float* working) {
  const int64_t first = run.part * size;
  if (token + 1 == run.first + run.count) return run.after + first * size;
  for (int source = kR; out->src[source]; ++source) prefetch(at(out->src[source], token + 1, first), size);
  prefetch(at(out, token + 1, first), size);
  return working;
}

// A kernel's scratch memory holds this many vectors of a head's size, then a working state.
constexpr int kScratchVectors = 5;

// Versions 5 and 6.
FRAMEWORK_KERNEL void decay_head(const ggml_tensor* out, Parameters parameters, const Run& run,
                                 const Heads& heads, float* scratch) {
  const int64_t n = heads.size, first = run.part * n;
  const float *decay = at(parameters[kDecay], 0, first), *bonus = at(parameters[kBonus], 0, first);
  const float* before = run.before + first * n;
  for (int64_t token = run.first; token < run.first + run.count; ++token) {
    float* after = begin_token(out, run, token, n, scratch + kScratchVectors * n);
    const float *r = at(out->src[kR], token, first), *k = at(out->src[kK], token, first),
                *v = at(out->src[kV], token, first);
    float* y = at(out, token, first);
    if (out->src[kW]) {
      const float* w = at(out->src[kW], token, first);
#pragma omp simd
      for (int64_t i = 0; i < n; ++i) scratch[i] = exponential(-exponential(decay[i] + w[i]));
    }
    advance<false>({n, r, k, v, out->src[kW] ? scratch : decay, nullptr, nullptr, before, after, y});
    before = after;
    const float own = sum_of_products(r, k, bonus, n);
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) y[i] += own * v[i];
    normalise(heads, parameters, first, y);
    if (out->src[kG]) {
      const float* g = at(out->src[kG], token, first);
#pragma omp simd
      for (int64_t i = 0; i < n; ++i) y[i] *= g[i];
    }
  }
}

// Version 7.
FRAMEWORK_KERNEL void delta_head(const ggml_tensor* out, Parameters parameters, const Run& run,
                                 const Heads& heads, float* scratch) {
  const int64_t n = heads.size, first = run.part * n;
  const float *w0 = at(parameters[kDecay], 0, first), *a0 = at(parameters[kA0], 0, first),
              *k_k = at(parameters[kKK], 0, first), *k_a = at(parameters[kKA], 0, first);
  float *key = scratch, *decay = key + n, *probe = decay + n, *erase = probe + n, *mixed = erase + n;
  const float* before = run.before + first * n;
  for (int64_t token = run.first; token < run.first + run.count; ++token) {
    float* after = begin_token(out, run, token, n, scratch + kScratchVectors * n);
    const float *r = at(out->src[kR], token, first), *k = at(out->src[kK], token, first),
                *v = at(out->src[kV], token, first), *g = at(out->src[kG], token, first),
                *w = at(out->src[kW], token, first), *a = at(out->src[kA], token, first);
    float* y = at(out, token, first);
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < n; ++i) squares += k[i] * k_k[i] * k[i] * k_k[i];
    const float to_unit = 1 / larger(__builtin_sqrtf(squares), kShortestProbe);
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) {
      const float rate = sigmoid(a0[i] + a[i]);
      decay[i] = exponential(-kFastestDecay * sigmoid(w0[i] + w[i]));
      probe[i] = k[i] * k_k[i] * to_unit;
      erase[i] = probe[i] * rate;
      key[i] = k[i] * (1 + (rate - 1) * k_a[i]);
    }
    if (out->src[kVFirst]) {
      const float *v0 = at(parameters[kV0], 0, first), *v_first = at(out->src[kVFirst], token, first),
                  *v_gate = at(out->src[kVGate], token, first);
#pragma omp simd
      for (int64_t i = 0; i < n; ++i) mixed[i] = v[i] + (v_first[i] - v[i]) * sigmoid(v0[i] + v_gate[i]);
      v = mixed;
    }
    advance<true>({n, r, key, v, decay, probe, erase, before, after, y});
    before = after;
    normalise(heads, parameters, first, y);
    const float own = sum_of_products(r, key, at(parameters[kBonus], 0, first), n);
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) y[i] = (y[i] + own * v[i]) * g[i];
  }
}

using HeadKernel = void (*)(const ggml_tensor*, Parameters, const Run&, const Heads&, float* scratch);
using HeadStock = std::array<Tensor, 2> (*)(const Heads&, const Operands&);

// Checks the inputs' widths, and finds the weights of these names, which have a value for each channel.
std::vector<Weights> weights_for(const Weights& block, const std::vector<Tensor>& inputs,
                                 const std::vector<std::string>& names) {
  const int64_t width = inputs[kR].width();
  if (std::ranges::any_of(inputs, [=](Tensor input) { return input.width() != width; }))
    throw Error("the projections of " + block.name() + " must have " + std::to_string(width) + " outputs");
  std::vector<Weights> weights;
  for (const std::string& name : names) weights.push_back(vector_of(block / ("time_mix_" + name), width));
  return weights;
}

Tensor scan_heads(const Weights& block, const Heads& heads, std::vector<Tensor> inputs,
                  const std::vector<std::string>& names, HeadKernel kernel, HeadStock stock) {
  std::erase_if(inputs, [](Tensor input) { return !input; });
  const int64_t width = inputs[kR].width();
  if (heads.size <= 0 || width % heads.size != 0)
    throw Error("the head size does not divide the width of " + block.name());
  const auto with_scratch = [=](const ggml_tensor* out, Parameters parameters, const Run& run) {
    struct alignas(64) Line {
      float values[kLine];
    };
    const std::unique_ptr<Line[]> scratch(new Line[(kScratchVectors + heads.size) * heads.size / kLine + 1]);
    kernel(out, parameters, run, heads, scratch[0].values);
  };
  Recurrence recurrence = {width, width * heads.size, int(width / heads.size), with_scratch};
  recurrence.stock_only_on_devices = true;
  if (heads.size <= kStockHeadSize) {
    recurrence.stock = [&](std::span<const Tensor> operands, Tensor states) {
      return stock(heads, {operands.first(inputs.size()), operands.last(names.size()), states});
    };
  }
  return scan(inputs, weights_for(block, inputs, names), recurrence);
}

Tensor scan_decaying(const Weights& block, const Heads& heads, const std::vector<Tensor>& inputs) {
  return scan_heads(block, heads, inputs, {"decay.weight", "first.weight", "ln.weight", "ln.bias"},
                    decay_head, decay_with_ggml);
}

constexpr float kEpsilon5 = 1e-5f, kEpsilon6 = 64e-5f;

}  // namespace

Tensor wkv4(const Weights& block, Tensor r, Tensor k, Tensor v) {
  const std::vector<Tensor> inputs = {r, k, v};
  const auto stock = [&](std::span<const Tensor> operands, Tensor states) {
    return average_with_ggml({operands.first(inputs.size()), operands.subspan(inputs.size()), states});
  };
  return scan(inputs, weights_for(block, inputs, {"decay.weight", "first.weight"}),
              {.width = r.width(),
               .state_size = 3 * r.width(),
               .parts = count_bands(r.width()),
               .kernel = average_band,
               .stock = stock,
               .stock_only_on_devices = true});
}

Tensor wkv5(const Weights& block, int head_size, Tensor r, Tensor k, Tensor v, Tensor g) {
  return scan_decaying(block, {head_size, kEpsilon5}, {r, k, v, g});
}

Tensor wkv6(const Weights& block, int head_size, Tensor r, Tensor k, Tensor v, Tensor g, Tensor w) {
  return scan_decaying(block, {head_size, kEpsilon6}, {r, k, v, g, w});
}

Tensor wkv7(const Weights& block, int head_size, const Projections7& projections) {
  const auto& [r, k, v, g, w, a, v_first, v_gate] = projections;
  std::vector<std::string> names = {"w0.weight", "r_k.weight", "ln.weight", "ln.bias",
                                    "a0.weight", "k_k.weight", "k_a.weight"};
  if (v_first) names.push_back("v0.weight");
  return scan_heads(block, {head_size, kEpsilon6}, {r, k, v, g, w, a, v_first, v_gate}, names, delta_head,
                    delta_with_ggml);
}

}  // namespace rwkv
