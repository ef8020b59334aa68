#include "runtime/attention.h"

#include <cmath>

namespace framework {

Rope rope(Graph graph, Rope::Pairing pairing) {
  const std::vector<double>& frequencies = graph.numbers("rope_frequencies");
  return {pairing, {frequencies.begin(), frequencies.end()}, graph.number("rope_magnitude")};
}

std::array<Tensor, 3> split_qkv(Tensor qkv, int n_head, int n_head_kv) {
  const int64_t heads = int64_t(n_head) + 2 * int64_t(n_head_kv);
  if (n_head <= 0 || n_head_kv <= 0 || qkv.width() % heads != 0) {
    throw Error(describe(qkv) + " does not split into " + std::to_string(heads) + " heads");
  }
  const int64_t q = qkv.width() / heads * n_head, kv = qkv.width() / heads * n_head_kv;
  return {slice(qkv, 0, q), slice(qkv, q, kv), slice(qkv, q + kv, kv)};
}

Tensor attend(const Attention& asked, Tensor q, Tensor k, Tensor v) {
  Builder& builder = q.builder();
  Attention attention = asked;
  const int n_head = attention.n_head, n_head_kv = attention.n_head_kv;
  for (Tensor* operand : {&q, &k, &v}) {
    *operand = as_rows(*operand, "attend()");
    if ((*operand)->ne[1] != builder.shape.n_tokens) throw Error("attend() takes a row for every token");
  }
  if (n_head <= 0 || n_head_kv <= 0 || n_head % n_head_kv != 0 || q.width() % n_head != 0 ||
      k.width() != q.width() / n_head * n_head_kv || v.width() % n_head_kv != 0) {
    throw Error(std::to_string(n_head) + " query heads and " + std::to_string(n_head_kv) +
                " key/value heads do not fit " + std::to_string(q.width()) + ", " +
                std::to_string(k.width()) + " and " + std::to_string(v.width()) +
                " channels of queries, keys and values");
  }
  const int64_t key_size = q.width() / n_head, value_size = v.width() / n_head_kv;
  if (std::max(key_size, value_size) > kernels::kMaxHeadSize) {
    throw Error("heads of more than " + std::to_string(kernels::kMaxHeadSize) +
                " channels are not implemented");
  }
  if (2 * int64_t(attention.rope.frequencies.size()) > key_size) throw Error("the rope is wider than a head");
  if (attention.window < 0 || !(attention.alibi_bias >= 0))
    throw Error("a negative attention window or ALiBi bias");
  if (attention.scale == 0) attention.scale = 1 / std::sqrt(float(key_size));

  Cache& cache = builder.resources.cache;
  if (builder.dry_run) {
    Device device = builder.placement.of(k);
    if (device && !can_attend(device, attention, cache.type(), key_size, value_size)) device = nullptr;
    cache.add_layer(attention.rope, device, n_head_kv, key_size, value_size);
  }
  const CacheLayer& layer = cache.layer(builder.next_cache_layer());
  if (layer.keys.n_heads() != n_head_kv || layer.keys.head_size() != key_size ||
      layer.values.head_size() != value_size) {
    throw Error("the model attends with other heads than it did when loading");
  }
  // In a dry run the cache has no tensors yet.
  const bool ggml_form = !builder.dry_run && builder.uses_ggml_form(layer.keys.device());
  return (ggml_form ? attend_with_ggml : attend_with_kernels)(attention, layer, q, k, v);
}

}  // namespace framework
