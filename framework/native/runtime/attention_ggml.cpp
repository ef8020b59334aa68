// Attention from stock operations: each group of sequences against its own pages, gathered side by side.
#include <bit>
#include <cmath>

#include "runtime/attention.h"
#include "runtime/elementwise.h"

namespace framework {

Tensor rotated(const Rope& rope, Tensor heads, int64_t first) {
  Builder& builder = heads.builder();
  const int pairs = rope.frequencies.size();
  if (pairs == 0) return heads;
  if (first > 0) {
    const auto channels = [&](int64_t start, int64_t end) {
      return heads.apply(ggml_view_3d, end - start, heads->ne[1], heads->ne[2], heads->nb[1], heads->nb[2],
                         start * sizeof(float));
    };
    return channels(0, first).apply(ggml_concat, rotated(rope, channels(first, heads.width()), 0), 0);
  }
  // ggml takes a base and a divisor for each pair. A base of 1 leaves it all to the divisors, and avoids the
  // rounding that its powers of the base gather.
  constexpr float kBase = 1;
  const Tensor divisors = builder.constant(
      builder.placement.of(heads), "divisors of " + key_of(rope), GGML_TYPE_F32, pairs, [rope](void* data) {
        std::ranges::transform(rope.frequencies, static_cast<float*>(data),
                               [](float each) { return each == 0 ? 1e30f : 1 / each; });
      });
  const int mode = rope.pairing == Rope::kHalves ? GGML_ROPE_TYPE_NEOX : GGML_ROPE_TYPE_NORMAL;
  return heads.apply(ggml_rope_ext, builder.positions(), divisors, 2 * pairs, mode, 1, kBase, 1.f, 0.f,
                     rope.magnitude, 32.f, 1.f);
}

namespace {

// The same bytes as another type. `strides` are those of the last three dimensions.
Tensor reinterpret(Tensor x, ggml_type type, std::array<int64_t, 4> shape, std::array<size_t, 3> strides,
                   size_t offset) {
  const Tensor view = x.apply(ggml_view_1d, ggml_blck_size(x->type), offset);
  view->type = type;
  view->nb[0] = ggml_type_size(type);
  std::ranges::copy(shape, view->ne);
  std::ranges::copy(strides, view->nb + 1);
  return view;
}

// For several sequences or a long prompt, CUDA first looks for cells to skip. It reads the mask in whole
// tiles of rows, past its end, which must not be the end of the graph's memory.
int64_t n_rows_read_past_mask(const SpanGroup& group) {
  if (group.n_spans == 1 && group.n_tokens < 1024) return 0;
  const int64_t tile = std::clamp<int64_t>(std::bit_ceil(uint64_t(group.n_tokens)), 16, 64);
  return round_up(group.n_tokens, tile) - group.n_tokens;
}

// One group's view of one pool.
class Past {
 public:
  Past(Builder& builder, const SpanGroup& group, int pool)
      : builder_(builder),
        group_(group),
        pool_(pool),
        n_cells_(int64_t(group.pages[pool].count) * kPagePositions),
        name_(" of pool " + std::to_string(pool) + " and group " + std::to_string(group.index)) {}

  // [head size, cells, heads, sequences]. `written` is all of `cache`.
  Tensor of(const CacheTensor& cache, Tensor written) const {
    const auto [n_pages, run] = group_.pages[pool_];
    const size_t page = cache.page_bytes();
    Tensor cells = written;
    if (run == kNoPage) {
      // As words, which ggml copies as they are; it would widen any other type. Vulkan copies only half of a
      // long row of integers.
      const ggml_type word = cache.device() ? GGML_TYPE_F32 : GGML_TYPE_I32;
      const int64_t capacity = written->ne[1] / kPagePositions;
      const size_t all = capacity * page;
      cells = reinterpret(written, word, {int64_t(page / 4), capacity, 1, 1}, {page, all, all}, 0)
                  .apply(ggml_get_rows, page_numbers());
    }
    return reinterpret(cells, written->type, {cache.head_size(), n_cells_, cache.n_heads(), group_.n_spans},
                       {cache.cell_bytes(), cache.row_bytes(), n_pages * page},
                       run == kNoPage ? 0 : run * page);
  }

  // Computed where it is used, from a number for each slot. With ALiBi a visible cell holds its distance,
  // which ggml multiplies by each head's slope.
  Tensor mask(Device device, int window, bool alibi) const {
    return builder_.shared((alibi ? "distances" : "mask") + name_ + " on " + name_of(device), [&] {
      const Tensor cells =
          builder_.on(device, builder_.wrap(ggml_arange(builder_.context(), 0, n_cells_, 1)));
      const int64_t n_rows = group_.n_slots() + (device ? n_rows_read_past_mask(group_) : 0);
      const Tensor distances =
          cells.apply(ggml_repeat_4d, n_cells_, n_rows, 1, 1).apply(ggml_sub, own_cells(n_rows));
      // Positive for a cell after the slot's own, or before its window. Never 0, whose step devices disagree
      // on.
      const Tensor outside = window && window < n_cells_ ? distances.apply(ggml_scale_bias, 2.f, window - 1.f)
                                                               .apply(ggml_abs)
                                                               .apply(ggml_scale_bias, 1.f, -window)
                                                         : distances.apply(ggml_scale_bias, 2.f, -1.f);
      // It overflows while still F32, since a device may round a finite number to the largest F16.
      const Tensor hidden = outside.apply(ggml_step).apply(ggml_scale, -1e30f).apply(ggml_scale, 1e30f);
      const Tensor rows =
          (alibi ? hidden.apply(ggml_add, distances) : hidden).apply(ggml_cast, GGML_TYPE_F16);
      const size_t span = group_.n_tokens * rows->nb[1];
      return rows.apply(ggml_view_4d, n_cells_, group_.n_tokens, 1, group_.n_spans, rows->nb[1], span, span,
                        0);
    });
  }

 private:
  // Where each slot's token is among the cells.
  Tensor own_cells(int64_t n_slots) const {
    const auto fill = [n_slots, &batch = builder_.resources.batch, &group = group_,
                       pool = pool_](void* data) {
      for (int64_t slot = 0; slot < n_slots; ++slot) {
        const int origin =
            batch.span_at(group, slot / group.n_tokens).sequence->lists[pool].first * kPagePositions;
        static_cast<float*>(data)[slot] = batch.positions[batch.row_at(group, slot)] - origin;
      }
    };
    return builder_.shared(std::to_string(n_slots) + " own cells" + name_,
                           [&] { return builder_.input(GGML_TYPE_F32, 1, n_slots, fill); });
  }

  // A short list is padded with its own last page, so no other sequence's values come near.
  Tensor page_numbers() const {
    const int n_pages = group_.pages[pool_].count;
    const auto fill = [n_pages, &batch = builder_.resources.batch, &group = group_,
                       pool = pool_](void* data) {
      auto* out = static_cast<int32_t*>(data);
      for (int64_t column = 0; column < group.n_spans; ++column) {
        const auto& [pages, first] = batch.span_at(group, column).sequence->lists[pool];
        for (int i = 0; i < n_pages; ++i) *out++ = pages[std::min<size_t>(first + i, pages.size() - 1)];
      }
    };
    return builder_.shared("pages" + name_,
                           [&] { return builder_.input(GGML_TYPE_I32, n_pages * group_.n_spans, 1, fill); });
  }

  Builder& builder_;
  const SpanGroup& group_;
  int pool_;
  int64_t n_cells_;
  std::string name_;
};

// All of the cache, once `rows` are in their cells.
Tensor remember(const CacheTensor& cache, int pool, Tensor rows) {
  Builder& builder = rows.builder();
  const Tensor cells = builder.shared("cells of pool " + std::to_string(pool), [&] {
    return builder.input(GGML_TYPE_I64, builder.shape.n_tokens, 1,
                         [pool, &batch = builder.resources.batch](void* data) {
                           std::ranges::copy(batch.cells[pool], static_cast<int64_t*>(data));
                         });
  });
  return builder.on(cache.device(), builder.wrap(cache.matrix())).apply(ggml_set_rows, rows, cells);
}

}  // namespace

Tensor attend_with_ggml(const AttentionCall& call) {
  const Attention& attention = call.attention;
  const CacheLayer& layer = *call.layer;
  Builder& builder = call.q.builder();
  const std::string name = " of layer " + std::to_string(call.index);
  const Tensor q = rotated(attention.rope, split_heads(call.q, attention.n_head), layer.latent_size);
  const Tensor keys = builder.shared("keys" + name, [&] {
    const Tensor k = rotated(attention.rope, split_heads(call.k, attention.n_head_kv), layer.latent_size);
    return remember(layer.keys, layer.pool, k.apply(ggml_view_2d, call.k.width(), k->ne[2], k->nb[2], 0));
  });
  const Tensor values = builder.shared(
      "values" + name, [&] { return layer.values ? remember(*layer.values, layer.pool, call.v) : keys; });

  return builder.by_groups([&](const SpanGroup& group) {
    const Past past(builder, group, layer.pool);
    const Tensor k = past.of(layer.keys, keys);
    const Tensor v = layer.values ? past.of(*layer.values, values)
                                  : k.apply(ggml_view_4d, layer.latent_size, k->ne[1], 1, k->ne[3], k->nb[1],
                                            k->nb[2], k->nb[3], 0);
    const Tensor rows = builder.rows_of(group, q.apply(ggml_view_2d, call.q.width(), q->ne[2], q->nb[2], 0));
    const Tensor queries = rows.apply(ggml_view_4d, q->ne[0], q->ne[1], group.n_tokens, group.n_spans,
                                      q->nb[1], rows->nb[1], group.n_tokens * rows->nb[1], 0);
    const Tensor result =
        queries.apply(ggml_permute, 0, 2, 1, 3)
            .apply(ggml_flash_attn_ext, k, v,
                   past.mask(layer.keys.device(), attention.window, attention.alibi_bias > 0),
                   attention.scale, attention.alibi_bias, attention.softcap);
    ggml_flash_attn_ext_set_prec(result, GGML_PREC_F32);
    if (call.sinks) ggml_flash_attn_ext_add_sinks(result, builder.wrap(*call.sinks));
    return builder.on(layer.keys.device(), result);
  });
}

}  // namespace framework
