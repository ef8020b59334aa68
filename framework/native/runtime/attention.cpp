#include "runtime/attention.h"

#include <cmath>

namespace framework {

Tensor per_token(Tensor x) {
  if (!x) throw Error("attend() takes queries, keys, and values or the size of a latent");
  x = as_rows(x, "attend()");
  if (x->ne[1] != x.builder().shape.n_tokens) throw Error("attend() takes a row for every token");
  return x;
}

HeadSizes settle(Attention& attention, Tensor q, int64_t key_width, int64_t value_width,
                 int64_t latent_size) {
  const int n_head = attention.n_head, n_head_kv = attention.n_head_kv;
  if (n_head <= 0 || n_head_kv <= 0 || n_head % n_head_kv != 0 || q.width() % n_head != 0 ||
      key_width != q.width() / n_head * n_head_kv || value_width % n_head_kv != 0) {
    throw Error(std::to_string(n_head) + " query heads and " + std::to_string(n_head_kv) +
                " key/value heads do not fit " + std::to_string(q.width()) + ", " +
                std::to_string(key_width) + " and " + std::to_string(value_width) +
                " channels of queries, keys and values");
  }
  const HeadSizes sizes = {q.width() / n_head, value_width / n_head_kv};
  if (std::max(sizes.key, sizes.value) > kernels::kMaxHeadSize) {
    throw Error("heads of more than " + std::to_string(kernels::kMaxHeadSize) +
                " channels are not implemented");
  }
  if (latent_size > 0 && n_head_kv != 1) throw Error("a latent is one key/value head");
  if (latent_size + 2 * int64_t(attention.rope.frequencies.size()) > sizes.key)
    throw Error("the rope is wider than a head");
  if (attention.window < 0 || !(attention.alibi_bias >= 0))
    throw Error("a negative attention window or ALiBi bias");
  if (attention.scale == 0) attention.scale = 1 / std::sqrt(float(sizes.key));
  return sizes;
}

Rope rope(Graph graph, Rope::Pairing pairing, std::string_view prefix) {
  const std::vector<double>& frequencies = graph.numbers(std::string(prefix) + "rope_frequencies");
  return {pairing,
          {frequencies.begin(), frequencies.end()},
          graph.number(std::string(prefix) + "rope_magnitude")};
}

Rope rope(Graph graph, Rope::Pairing pairing) { return rope(graph, pairing, ""); }

std::array<Tensor, 3> split_qkv(Tensor qkv, int n_head, int n_head_kv) {
  const int64_t heads = int64_t(n_head) + 2 * int64_t(n_head_kv);
  if (n_head <= 0 || n_head_kv <= 0 || qkv.width() % heads != 0) {
    throw Error(describe(qkv) + " does not split into " + std::to_string(heads) + " heads");
  }
  const int64_t q = qkv.width() / heads * n_head, kv = qkv.width() / heads * n_head_kv;
  return {slice(qkv, 0, q), slice(qkv, q, kv), slice(qkv, q + kv, kv)};
}

Tensor attend(const Attention& attention, Tensor q, Tensor k, Tensor v) {
  KeyValues own = {k, v};
  return attend(attention, q, own);
}

Tensor attend(const Attention& asked, Tensor q, KeyValues& source, const std::optional<Weights>& sinks) {
  q = per_token(q);
  Builder& builder = q.builder();
  Attention attention = asked;
  const int64_t latent_size = source.latent_size;
  const Tensor k = per_token(source.k), v = latent_size > 0 ? Tensor() : per_token(source.v);
  const auto [key_size, value_size] =
      settle(attention, q, k.width(), v ? v.width() : latent_size, v ? 0 : latent_size);

  Cache& cache = builder.resources.cache;
  const bool writes = source.layer < 0;
  if (writes && builder.dry_run) {
    Device device = builder.placement.of(k);
    if (device && !can_attend(device, attention, cache.type(), key_size, value_size)) device = nullptr;
    cache.add_layer(attention, device, key_size, value_size, !v);
  }
  if (writes) source.layer = builder.next_cache_layer();
  const CacheLayer& layer = cache.layer(source.layer);
  if (layer.keys.n_heads() != attention.n_head_kv || layer.keys.head_size() != key_size ||
      layer.value_size() != value_size || cache.pools()[layer.pool].window != attention.window) {
    throw Error("the model attends with other heads, or another window, than its cache was made for");
  }
  const Weight* sink = sinks ? &builder.floats_for(layer.keys.device(), *sinks / "weight") : nullptr;
  if (sink && ggml_nelements(sink->tensor) != attention.n_head)
    throw Error(sinks->name() + " must have a value for each head");

  const AttentionCall call = {
      attention, source.layer, &layer, q, writes ? k : Tensor(), writes ? v : Tensor(), sink};
  // In a dry run the cache has no tensors yet.
  const bool ggml_form = !builder.dry_run && builder.uses_ggml_form(layer.keys.device());
  const Tensor result = (ggml_form ? attend_with_ggml : attend_with_kernels)(call);
  // Whoever shares these keys and values must come after.
  if (writes) ggml_build_forward_expand(builder.graph(), result);
  return result;
}

}  // namespace framework
