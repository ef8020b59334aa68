// BERT and its descendants: a layer norm after each part. Positions are a learned table, to which MPNet adds
// a bias by distance; Nomic BERT has a rope in its place, and a gated feed-forward.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const auto activation = Activation(graph.integer("activation"));
  Attention attention = {graph.integer("n_head"), graph.integer("n_head_kv")};
  if (graph.has("rope_frequencies")) attention.rope = rope(graph, Rope::kHalves);
  std::optional<DistanceBias> bias;
  if (graph.has("buckets")) bias = {model / "attn_rel_b", graph.numbers("buckets")};

  Tensor x = embed(model / "token_embd", graph.tokens());
  if ((model / "token_types").has()) x = x + embed(model / "token_types", segments(graph));
  if ((model / "position_embd").has()) x = x + embed(model / "position_embd", graph.positions());
  x = layer_norm(model / "token_embd_norm", x, epsilon);
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, x);
    x = x + linear(block / "attn_output", attend_both_ways(attention, q, k, v, bias));
    x = layer_norm(block / "attn_output_norm", x, epsilon);
    x = x + ((block / "ffn_gate").has() ? gated_feed_forward : feed_forward)(block, x, activation);
    x = layer_norm(block / "layer_output_norm", x, epsilon);
  }
  return hidden_states(x);
}

NB_MODULE(_bert, module) { bind_architecture(module, forward); }
