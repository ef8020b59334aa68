// Attention from stock operations: all tokens against all cells of the cache, with a mask that leaves each
// token its own sequence.
#include <cmath>

#include "runtime/attention.h"

namespace framework {
namespace {

Tensor split_heads(Tensor x, int64_t n_heads, int64_t n_rows) {
  const int64_t size = x.width() / n_heads;
  return x.apply(ggml_view_3d, size, n_heads, n_rows, ggml_row_size(x->type, size), x->nb[1], 0);
}

Tensor rotated(const Rope& rope, Tensor heads) {
  Builder& builder = heads.builder();
  const int pairs = rope.frequencies.size();
  if (pairs == 0) return heads;
  // ggml takes a base and a divisor for each pair. A base of 1 leaves it all to the divisors, and avoids the
  // rounding that its powers of the base gather.
  constexpr float kBase = 1;
  const Tensor divisors = builder.shared("divisors of " + key_of(rope), [&] {
    return builder.input(GGML_TYPE_F32, pairs, 1, [rope](void* data) {
      std::ranges::transform(rope.frequencies, static_cast<float*>(data),
                             [](float each) { return 1 / each; });
    });
  });
  const int mode = rope.pairing == Rope::kHalves ? GGML_ROPE_TYPE_NEOX : GGML_ROPE_TYPE_NORMAL;
  return heads.apply(ggml_rope_ext, builder.positions(), divisors, 2 * pairs, mode, 1, kBase, 1.f, 0.f,
                     rope.magnitude, 32.f, 1.f);
}

// With ALiBi a visible cell holds its distance, which ggml multiplies by each head's slope.
Tensor mask(Builder& builder, int window, bool alibi) {
  const int64_t n_cells = builder.shape.n_cells;
  const auto fill = [=, &batch = builder.resources.batch](void* data) {
    auto* rows = static_cast<ggml_fp16_t*>(data);
    std::fill_n(rows, n_cells * batch.tokens.size(), ggml_fp32_to_fp16(-INFINITY));
    for (const auto& [sequence, first, count] : batch.spans) {
      for (int64_t t = first; t < first + count; ++t) {
        const int last = batch.positions[t];
        for (int seen = window ? std::max(0, last - window + 1) : 0; seen <= last; ++seen) {
          rows[t * n_cells + sequence->cell(seen)] = alibi ? ggml_fp32_to_fp16(seen - last) : 0;
        }
      }
    }
  };
  return builder.shared("mask " + std::to_string(window) + (alibi ? " alibi" : ""),
                        [&] { return builder.input(GGML_TYPE_F16, n_cells, builder.shape.n_tokens, fill); });
}

// Writes `rows` to their cells, and returns the cache as [head size, cells, heads].
Tensor remember(const CacheTensor& cache, Tensor rows) {
  Builder& builder = rows.builder();
  const Tensor cells = builder.shared("cells", [&] {
    return builder.input(GGML_TYPE_I64, builder.shape.n_tokens, 1,
                         [&batch = builder.resources.batch](void* data) {
                           std::ranges::copy(batch.cells, static_cast<int64_t*>(data));
                         });
  });
  const Tensor written =
      builder.on(cache.device(), builder.wrap(cache.tensor())).apply(ggml_set_rows, rows, cells);
  return split_heads(written, cache.n_heads(), builder.shape.n_cells).apply(ggml_permute, 0, 2, 1, 3);
}

}  // namespace

Tensor attend_with_ggml(const Attention& attention, const CacheLayer& layer, Tensor q, Tensor k, Tensor v) {
  const int64_t n_tokens = q->ne[1];
  q = rotated(attention.rope, split_heads(q, attention.n_head, n_tokens));
  const Tensor turned = rotated(attention.rope, split_heads(k, attention.n_head_kv, n_tokens));
  k = turned.apply(ggml_view_2d, k.width(), n_tokens, turned->nb[2], 0);
  const Tensor result = q.apply(ggml_permute, 0, 2, 1, 3)
                            .apply(ggml_flash_attn_ext, remember(layer.keys, k), remember(layer.values, v),
                                   mask(q.builder(), attention.window, attention.alibi_bias > 0),
                                   attention.scale, attention.alibi_bias, attention.softcap);
  ggml_flash_attn_ext_set_prec(result, GGML_PREC_F32);
  return result.apply(ggml_reshape_2d, result->ne[0] * attention.n_head, n_tokens);
}

}  // namespace framework
