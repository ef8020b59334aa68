// The gated delta rule and Mamba 2's scan. The state of both is [head][key channel][value channel].
#include <bit>
#include <cmath>
#include <numeric>

#include "framework/recurrent.h"
#include "runtime/elementwise.h"

namespace framework {
namespace {

using Operands = std::vector<Tensor>;

float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

int64_t stride_of(const ggml_tensor* x) { return x->nb[1] / sizeof(float); }

// A head's share of a run, with all that both recurrences set alike.
kernels::HeadScan head_of(const ggml_tensor* out, const Run& run, int key_size, int value_size) {
  const int64_t state = int64_t(run.part) * key_size * value_size;
  return {.key_size = key_size,
          .value_size = value_size,
          .count = run.count,
          .before = run.before + state,
          .after = run.after + state,
          .out = row(out, run.first) + run.part * value_size,
          .out_stride = out->ne[0]};
}

// Of x, which is [channels, n_tokens, n_sequences]: [size, n_heads, n_tokens, n_sequences].
Tensor heads_at(Tensor x, int64_t first, int64_t size, int64_t n_heads) {
  return x.apply(ggml_view_4d, size, n_heads, x->ne[1], x->ne[2], size * sizeof(float), x->nb[1], x->nb[2],
                 first * sizeof(float));
}

// ggml keeps a head's key channels side by side.
Tensor for_ggml(Tensor states, int64_t key_size, int64_t value_size, int64_t n_heads) {
  return states.apply(ggml_reshape_4d, value_size, key_size, n_heads, states->ne[1])
      .apply(ggml_transpose)
      .apply(ggml_cont);
}

// A run of floats as a tensor of this shape.
Tensor part_of(Tensor all, int64_t first, std::array<int64_t, 4> ne) {
  const size_t row = ne[0] * sizeof(float);
  return all.apply(ggml_view_4d, ne[0], ne[1], ne[2], ne[3], row, row * ne[1], row * ne[1] * ne[2],
                   first * sizeof(float));
}

// With zeros, which change no result. A GPU's kernels take only a few sizes.
Tensor padded(Tensor x, int64_t width, int64_t rows) {
  if (x.width() == width && x->ne[1] == rows) return x;
  return contiguous(x).apply(ggml_pad, width - x.width(), rows - x->ne[1], 0, 0);
}

Tensor cropped(Tensor x, int64_t width, int64_t rows) {
  return x.apply(ggml_view_4d, width, rows, x->ne[2], x->ne[3], x->nb[1], x->nb[2], x->nb[3], 0);
}

void require_sizes(const Weights& block, std::initializer_list<int> sizes, int key_size, bool fits) {
  if (std::ranges::min(sizes) <= 0 || !fits)
    throw Error("the heads of " + block.name() + " do not fit its inputs");
  if (key_size > kernels::kMaxStateKeys) {
    throw Error("recurrent states of more than " + std::to_string(kernels::kMaxStateKeys) +
                " channels are not implemented");
  }
}

// The inputs are queries with keys, values, alpha and beta; the parameters are ssm_a and ssm_dt.bias.
Recurrence::Kernel delta_with_kernels(const kernels::Kernels* kernels, const DeltaRule& rule) {
  return [=](const ggml_tensor* out, Parameters parameters, const Run& run) {
    const ggml_tensor *qk = out->src[0], *v = out->src[1];
    const int head = run.part;
    const int key_head =
        rule.tiled ? head % rule.n_key_heads : head / (rule.n_value_heads / rule.n_key_heads);
    const float a = row(parameters[0], 0)[head], bias = row(parameters[1], 0)[head];
    std::vector<kernels::Gate> gates(run.count);
    for (int64_t t = 0; t < run.count; ++t) {
      gates[t] = {.decay = std::exp(a * softplus(row(out->src[2], run.first + t)[head] + bias)),
                  .rate = 1 / (1 + std::exp(-row(out->src[3], run.first + t)[head]))};
    }
    kernels::HeadScan job = head_of(out, run, rule.key_size, rule.value_size);
    job.q = row(qk, run.first) + key_head * rule.key_size, job.k = job.q + qk->ne[0] / 2;
    job.v = row(v, run.first) + head * rule.value_size;
    job.key_stride = stride_of(qk), job.value_stride = stride_of(v);
    job.gates = gates.data(), job.corrects = true, job.scale = 1 / std::sqrt(float(rule.key_size));
    kernels->scan_head(job, thread_work<kernels::ScanWork>());
  };
}

std::array<Tensor, 2> delta_with_ggml(const DeltaRule& rule, const Operands& operands, Tensor states) {
  const int64_t n_tokens = operands[0]->ne[1], n_sequences = operands[0]->ne[2], n_heads = rule.n_value_heads;
  // ggml's state is square, and its heads are tiled.
  int size = std::max(rule.key_size, rule.value_size);
  if (states.builder().placement.of(states) && size < 128) size = std::bit_ceil(unsigned(std::max(size, 16)));
  const auto keys_at = [&](int64_t first) {
    const Tensor x =
        padded(heads_at(operands[0], first, rule.key_size, rule.n_key_heads), size, rule.n_key_heads);
    if (rule.tiled || rule.n_key_heads == n_heads) return x;
    return x.apply(ggml_cont_4d, size, 1, rule.n_key_heads, n_tokens * n_sequences)
        .apply(ggml_repeat_4d, size, n_heads / rule.n_key_heads, rule.n_key_heads, n_tokens * n_sequences)
        .apply(ggml_reshape_4d, size, n_heads, n_tokens, n_sequences);
  };
  const auto by_head = [&](Tensor x) { return x.apply(ggml_reshape_4d, 1, n_heads, n_tokens, n_sequences); };
  const Tensor decays = operands[2]
                            .apply(ggml_add, operands[5].apply(ggml_reshape_1d, n_heads))
                            .apply(ggml_softplus)
                            .apply(ggml_mul, operands[4].apply(ggml_reshape_1d, n_heads));
  const Tensor all =
      keys_at(0).apply(ggml_gated_delta_net, keys_at(operands[0].width() / 2),
                       padded(heads_at(operands[1], 0, rule.value_size, n_heads), size, n_heads),
                       by_head(decays), by_head(contiguous(operands[3]).apply(ggml_sigmoid)),
                       padded(for_ggml(states, rule.key_size, rule.value_size, n_heads), size, size), 1);
  Tensor y = part_of(all, 0, {size, n_heads, n_tokens, n_sequences});
  const Tensor after = part_of(all, ggml_nelements(y), {size, size, n_heads, n_sequences});
  if (size != rule.key_size) y = y.apply(ggml_scale, std::sqrt(float(size) / rule.key_size));
  return {cropped(y, rule.value_size, n_heads),
          cropped(after, rule.key_size, rule.value_size).apply(ggml_transpose)};
}

// The bounds of a step before its softplus.
std::pair<float, float> step_bounds(const Mamba2& mamba) {
  const auto inverse = [](float step) { return step > 20 ? step : std::log(std::expm1(step)); };
  return {mamba.least_step > 0 ? inverse(mamba.least_step) : -INFINITY,
          mamba.largest_step > 0 ? inverse(mamba.largest_step) : INFINITY};
}

// The inputs are x with B and C, and the steps; the parameters are ssm_a, ssm_dt.bias and ssm_d.
Recurrence::Kernel mamba_with_kernels(const kernels::Kernels* kernels, const Mamba2& mamba) {
  return [=, bounds = step_bounds(mamba)](const ggml_tensor* out, Parameters parameters, const Run& run) {
    const ggml_tensor* xbc = out->src[0];
    const int head = run.part, group = head / (mamba.n_head / mamba.n_groups);
    const float a = row(parameters[0], 0)[head], bias = row(parameters[1], 0)[head];
    std::vector<kernels::Gate> gates(run.count);
    for (int64_t t = 0; t < run.count; ++t) {
      const float step = softplus(
          std::min(std::max(row(out->src[1], run.first + t)[head] + bias, bounds.first), bounds.second));
      gates[t] = {.decay = std::exp(a * step), .rate = step};
    }
    kernels::HeadScan job = head_of(out, run, mamba.state_size, mamba.head_size);
    job.v = row(xbc, run.first) + head * mamba.head_size;
    job.k = row(xbc, run.first) + out->ne[0] + group * mamba.state_size;
    job.q = job.k + mamba.n_groups * mamba.state_size;
    job.key_stride = job.value_stride = stride_of(xbc);
    job.gates = gates.data(), job.skip = row(parameters[2], 0)[head];
    kernels->scan_head(job, thread_work<kernels::ScanWork>());
  };
}

std::array<Tensor, 2> mamba_with_ggml(const Mamba2& mamba, const Operands& operands, Tensor states) {
  const Tensor xbc = operands[0], x = heads_at(xbc, 0, mamba.head_size, mamba.n_head);
  const int64_t inner = int64_t(mamba.n_head) * mamba.head_size, n_sequences = xbc->ne[2];
  const Tensor b = heads_at(xbc, inner, mamba.state_size, mamba.n_groups);
  const Tensor c = heads_at(xbc, inner + mamba.n_groups * mamba.state_size, mamba.state_size, mamba.n_groups);
  const auto by_head = [&](Tensor values) { return values.apply(ggml_reshape_2d, 1, mamba.n_head); };
  Tensor steps = operands[1].apply(ggml_add, operands[3].apply(ggml_reshape_1d, mamba.n_head));
  const auto [least, largest] = step_bounds(mamba);
  if (mamba.least_step > 0 || mamba.largest_step > 0) steps = steps.apply(ggml_clamp, least, largest);
  Builder& builder = x.builder();
  const Tensor in_order =
      builder.constant(builder.placement.of(states), "numbers below " + std::to_string(n_sequences),
                       GGML_TYPE_I32, n_sequences, [=](void* data) {
                         std::iota(static_cast<int32_t*>(data), static_cast<int32_t*>(data) + n_sequences, 0);
                       });
  const bool pads = builder.placement.of(states) && mamba.state_size <= 256;
  const int64_t state_size = round_up(mamba.state_size, pads ? 128 : 1),
                head_size = round_up(mamba.head_size, pads ? 16 : 1);
  const Tensor all =
      padded(for_ggml(states, mamba.state_size, mamba.head_size, mamba.n_head), state_size, head_size)
          .apply(ggml_ssm_scan, padded(x, head_size, mamba.n_head), steps, by_head(operands[2]),
                 padded(b, state_size, mamba.n_groups), padded(c, state_size, mamba.n_groups), in_order, 1);
  const Tensor y = part_of(all, 0, {head_size, mamba.n_head, xbc->ne[1], n_sequences});
  const Tensor after = part_of(all, ggml_nelements(y), {state_size, head_size, mamba.n_head, n_sequences});
  return {cropped(y, mamba.head_size, mamba.n_head).apply(ggml_add, x.apply(ggml_mul, by_head(operands[4]))),
          cropped(after, mamba.state_size, mamba.head_size).apply(ggml_transpose)};
}

}  // namespace

Tensor gated_delta_rule(const Weights& block, const DeltaRule& rule, Tensor qkv, Tensor alpha, Tensor beta) {
  const int64_t n_heads = rule.n_value_heads, keys = int64_t(rule.n_key_heads) * rule.key_size;
  const int64_t width = n_heads * rule.value_size;
  require_sizes(block, {rule.n_key_heads, rule.n_value_heads, rule.key_size, rule.value_size}, rule.key_size,
                qkv.width() == 2 * keys + width && alpha.width() == n_heads && beta.width() == n_heads &&
                    n_heads % std::max(rule.n_key_heads, 1) == 0);
  qkv.builder().resources.amplifies_rounding = qkv.builder().resources.has_delta_rule = true;
  const Tensor unit_qk = rms_norm(slice(qkv, 0, 2 * keys), rule.key_size, rule.epsilon / rule.key_size) *
                         (1 / std::sqrt(float(rule.key_size)));
  return scan({unit_qk, slice(qkv, 2 * keys, width), alpha, beta},
              {vector_of(block / "ssm_a", n_heads), vector_of(block / "ssm_dt" / "bias", n_heads)},
              {.width = width,
               .state_size = width * rule.key_size,
               .parts = rule.n_value_heads,
               .kernel = delta_with_kernels(qkv.builder().resources.kernels, rule),
               .stock = [&](const Operands& operands, Tensor states) {
                 return delta_with_ggml(rule, operands, states);
               }});
}

Mamba2 mamba(Graph graph, float epsilon) {
  return {.n_head = graph.integer("mamba_heads"),
          .head_size = graph.integer("mamba_head_size"),
          .n_groups = graph.integer("mamba_groups"),
          .state_size = graph.integer("mamba_state_size"),
          .epsilon = epsilon,
          .least_step = graph.number("mamba_least_step"),
          .largest_step = graph.number("mamba_largest_step")};
}

Tensor selective_scan(const Weights& block, const Mamba2& mamba, Tensor xbc, Tensor steps) {
  const int64_t width = int64_t(mamba.n_head) * mamba.head_size;
  require_sizes(block, {mamba.n_head, mamba.head_size, mamba.n_groups, mamba.state_size}, mamba.state_size,
                xbc.width() == width + 2 * int64_t(mamba.n_groups) * mamba.state_size &&
                    steps.width() == mamba.n_head && mamba.n_head % std::max(mamba.n_groups, 1) == 0);
  return scan({xbc, steps},
              {vector_of(block / "ssm_a", mamba.n_head), vector_of(block / "ssm_dt" / "bias", mamba.n_head),
               vector_of(block / "ssm_d", mamba.n_head)},
              {.width = width,
               .state_size = width * mamba.state_size,
               .parts = mamba.n_head,
               .kernel = mamba_with_kernels(xbc.builder().resources.kernels, mamba),
               .stock = [&](const Operands& operands, Tensor states) {
                 return mamba_with_ggml(mamba, operands, states);
               }});
}

Tensor mamba2(const Weights& block, const Mamba2& mamba, Tensor x) {
  const Tensor all = linear(block / "ssm_in", x);
  const int64_t inner = int64_t(mamba.n_head) * mamba.head_size,
                convolved = all.width() - inner - mamba.n_head;
  const Tensor xbc =
      causal_convolution(block / "ssm_conv1d", slice(all, inner, convolved), Activation::kSilu);
  Tensor y = selective_scan(block, mamba, xbc, slice(all, inner + convolved, mamba.n_head));
  y = gated(slice(all, 0, inner), y, Activation::kSilu);
  return linear(block / "ssm_out", rms_norm(block / "ssm_norm", y, inner / mamba.n_groups, mamba.epsilon));
}

}  // namespace framework
