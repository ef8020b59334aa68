// Phi-2: attention and the feed-forward read the same normalised input, side by side.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const int n_head = graph.integer("n_head"), n_head_kv = graph.integer("n_head_kv");
  const Attention attention = {n_head, n_head_kv, rope(graph, Rope::kHalves)};

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor h = layer_norm(block / "attn_norm", x, epsilon);
    const auto [q, k, v] = graph.flag("fused")
                               ? split_qkv(linear(block / "attn_qkv", h), n_head, n_head_kv)
                               : linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
    x = x + linear(block / "attn_output", attend(attention, q, k, v));
    x = x + feed_forward(block, h, Activation::kGeluTanh);
  }
  return logits(model, layer_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_phi2, module) { bind_architecture(module, forward); }
