// ModernBERT: a norm before each part, a gated feed-forward in one matrix, and on most layers a window with a
// rope of its own.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const auto activation = Activation(graph.integer("activation"));
  const int n_head = graph.integer("n_head");

  Tensor x = layer_norm(model / "token_embd_norm", embed(model / "token_embd", graph.tokens()), epsilon);
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const int window = graph.integer("windows", i);
    const Attention attention = {n_head, n_head, rope(graph, Rope::kHalves, window ? "window_" : ""), window};
    const Tensor h = i == 0 ? x : layer_norm(block / "attn_norm", x, epsilon);
    const auto [q, k, v] = split_qkv(linear(block / "attn_qkv", h), n_head, n_head);
    x = x + linear(block / "attn_output", attend_both_ways(attention, q, k, v));
    const Tensor both = linear(block / "ffn_up", layer_norm(block / "ffn_norm", x, epsilon));
    const int64_t n_ff = both.width() / 2;
    x = x + linear(block / "ffn_down", gated(slice(both, 0, n_ff), slice(both, n_ff, n_ff), activation));
  }
  return hidden_states(layer_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_modern_bert, module) { bind_architecture(module, forward); }
