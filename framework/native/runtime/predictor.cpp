#include "framework/predictor.h"

#include "runtime/attention.h"

namespace framework {

Tensor with_given_states(Graph graph, Tensor embeddings, float epsilon) {
  const Weights nextn = graph.weights() / "nextn";
  if (!(nextn / "eh_proj").has()) return embeddings;
  const Tensor states = graph.given_states(embeddings.width());
  return linear(nextn / "eh_proj", join_heads(rms_norm(nextn / "enorm", embeddings, epsilon),
                                              rms_norm(nextn / "hnorm", states, epsilon), 1));
}

Tensor attend_to_model(const Attention& asked, Tensor q, int index) {
  q = per_token(q);
  Builder& builder = q.builder();
  const Cache& cache = builder.resources.cache;
  if (!cache.is_sealed() || cache.has_ggml_form())
    throw Error("attend_to_model() is for a predictor that reads its model's cache, on our kernels");
  const CacheLayer& layer = cache.layer(index);
  Attention attention = asked;
  const int64_t key_width = int64_t(layer.keys.n_heads()) * layer.keys.head_size();
  if (attention.n_head_kv != layer.keys.n_heads() || attention.window != cache.pools()[layer.pool].window)
    throw Error("the predictor attends with other heads, or another window, than its model");
  settle(attention, q, key_width, int64_t(layer.value_size()) * attention.n_head_kv, layer.latent_size);
  builder.reads_model_cache = true;
  return attend_with_kernels({attention, index, &layer, q, {}, {}, nullptr});
}

Tensor logits(const Weights& model, Tensor hidden, Tensor states) {
  const Tensor result = logits(model, hidden);
  hidden.builder().hand_on(as_rows(states, "logits()"));
  return result;
}

}  // namespace framework
