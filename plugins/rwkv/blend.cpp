#include "blend.h"

#include <cstring>

namespace rwkv {
namespace {

enum Source { kInput, kReduced };
enum Parameter { kAmounts, kExpansion };

constexpr int kAhead = 1024;  // floats between the weights in use and those being fetched

using Eight [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;

// Sums of neighbours, within each half: a0+a1, a2+a3, b0+b1, b2+b3.
FRAMEWORK_INLINE void add_pairs(Eight& a, const Eight& b) {
  a = Eight{a[0], a[2], b[0], b[2], a[4], a[6], b[4], b[6]} +
      Eight{a[1], a[3], b[1], b[3], a[5], a[7], b[5], b[7]};
}

// out = base + matrix · z. The rows are so short that adding up lanes would cost more than the products,
// so eight rows share that work.
FRAMEWORK_INLINE void expand(const float* matrix, bool cold, const float* z, int64_t rank, const float* base,
                             int64_t n_rows, float* out) {
  int64_t i = 0;
  for (; rank % 8 == 0 && i + 8 <= n_rows; i += 8) {
    if (cold) prefetch(matrix + i * rank + kAhead, 8 * rank);
    Eight sums[8] = {};
    for (int64_t d = 0; d < rank; d += 8) {
      const Eight factor = *reinterpret_cast<const Eight*>(z + d);
#pragma GCC unroll 8
      for (int r = 0; r < 8; ++r)
        sums[r] += *reinterpret_cast<const Eight*>(matrix + (i + r) * rank + d) * factor;
    }
#pragma GCC unroll 4
    for (int r = 0; r < 8; r += 2) add_pairs(sums[r], sums[r + 1]);
    add_pairs(sums[0], sums[2]);
    add_pairs(sums[4], sums[6]);
    const Eight a = sums[0], b = sums[4];
    *reinterpret_cast<Eight*>(out + i) = *reinterpret_cast<const Eight*>(base + i) +
                                         Eight{a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]} +
                                         Eight{a[4], a[5], a[6], a[7], b[4], b[5], b[6], b[7]};
  }
  for (; i < n_rows; ++i) {
    out[i] = base[i];
    for (int64_t d = 0; d < rank; ++d) out[i] += matrix[i * rank + d] * z[d];
  }
}

// A part is one band of one blend. `out` holds blend after blend, each for the whole batch.
FRAMEWORK_KERNEL void blend_band(const ggml_tensor* out, Parameters parameters, const Run& run, int bands,
                                 int64_t rank) {
  const ggml_tensor* input = out->src[kInput];
  const int64_t width = input->ne[0], index = run.part / bands, first = run.part % bands * kBand;
  const int64_t size = width - first < kBand ? width - first : kBand;
  const float* fixed = at(parameters[kAmounts], 0, index * width + first);
  const float* previous = run.before + first;
  alignas(64) float varied[kBand];
  for (int64_t token = run.first; token < run.first + run.count; ++token) {
    float* result = at(out, 0, (index * out->ne[1] + token) * width + first);
    if (token + 1 < run.first + run.count)
      prefetch(at(input, token + 1, first), size), prefetch(result + width, size);
    if (rank) {
      const float *matrix = at(parameters[kExpansion], 0, (index * width + first) * rank),
                  *z = at(out->src[kReduced], token, index * rank);
      const bool cold = token == run.first;
      // The usual rank is a constant, so that z stays in registers.
      rank == 32 ? expand(matrix, cold, z, 32, fixed, size, varied)
                 : expand(matrix, cold, z, rank, fixed, size, varied);
    }
    const float *amount = rank ? varied : fixed, *u = at(input, token, first);
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) result[i] = u[i] + (previous[i] - u[i]) * amount[i];
    previous = u;
  }
  if (index == 0) std::memcpy(run.after + first, previous, size * sizeof(float));
}

// The result is [width, count, every token].
std::array<Tensor, 2> blend_with_ggml(std::span<const Tensor> inputs, std::span<const Tensor> parameters,
                                      Tensor states, int count, int64_t rank) {
  const Tensor input = inputs[kInput];
  const int64_t width = input.width(), length = input->ne[1], n_tokens = length * input->ne[2];
  const Tensor text = states.apply(ggml_reshape_3d, width, 1, input->ne[2]).apply(ggml_concat, input, 1);
  const Tensor u = input.apply(ggml_cont_3d, width, 1, n_tokens);
  Tensor amounts = parameters[kAmounts].apply(ggml_reshape_2d, width, count);
  if (rank) {
    const auto swapped = [](Tensor x) { return x.apply(ggml_permute, 0, 2, 1, 3).apply(ggml_cont); };
    const Tensor z = swapped(inputs[kReduced].apply(ggml_cont_3d, rank, count, n_tokens));
    amounts =
        swapped(parameters[kExpansion].apply(ggml_reshape_3d, rank, width, count).apply(ggml_mul_mat, z))
            .apply(ggml_add, amounts);
  }
  Tensor change =
      tokens_of(text, 0, length).apply(ggml_sub, input).apply(ggml_reshape_3d, width, 1, n_tokens);
  if (count > 1) change = change.apply(ggml_repeat_4d, width, count, n_tokens, 1);
  return {change.apply(ggml_mul, amounts).apply(ggml_add, u), tokens_of(text, length, 1)};
}

std::vector<Tensor> blends(const std::vector<Tensor>& inputs, const std::vector<Weights>& weights, int count,
                           int64_t rank) {
  const int64_t width = inputs[kInput].width(), n_tokens = inputs[kInput]->ne[1];
  const int bands = count_bands(width);
  bool by_token = false;
  const Tensor all = scan(inputs, weights,
                          {.width = count * width,
                           .state_size = width,
                           .parts = count * bands,
                           .kernel = [=](const ggml_tensor* out, Parameters parameters,
                                         const Run& run) { blend_band(out, parameters, run, bands, rank); },
                           .stock =
                               [&](std::span<const Tensor> operands, Tensor states) {
                                 by_token = true;
                                 return blend_with_ggml(operands.first(inputs.size()),
                                                        operands.last(weights.size()), states, count, rank);
                               },
                           .stock_only_on_devices = true});
  if (count == 1) return {all};
  std::vector<Tensor> results;
  const size_t row_bytes = width * sizeof(float);
  for (int i = 0; i < count; ++i) {
    results.push_back(by_token
                          ? slice(all, i * width, width)
                          : all.apply(ggml_view_2d, width, n_tokens, row_bytes, i * n_tokens * row_bytes));
  }
  return results;
}

}  // namespace

std::vector<Tensor> blend(Tensor u, const Weights& amounts, int count) {
  return blends({u}, {vector_of(amounts / "weight", count * u.width())}, count, 0);
}

std::vector<Tensor> blend(Tensor u, const Weights& amounts, int count, const Weights& expansion, Tensor z) {
  if (z.width() % count != 0)
    throw Error("the input of " + expansion.name() + " must have a run for each blend");
  const int64_t rank = z.width() / count, size = count * u.width();
  return blends({u, z}, {vector_of(amounts / "weight", size), vector_of(expansion / "weight", size * rank)},
                count, rank);
}

}  // namespace rwkv
