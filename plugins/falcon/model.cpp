// Falcon: few key/value heads, and a feed-forward that usually runs beside attention.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const auto activation = Activation(graph.integer("activation"));
  const Attention attention = {graph.integer("n_head"), graph.integer("n_head_kv"),
                               rope(graph, Rope::kHalves)};

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor h = layer_norm(block / "attn_norm", x, epsilon);
    // The 40B style gives attention a norm of its own, which leaves attn_norm to the feed-forward.
    const Weights own_norm = block / "attn_norm_2";
    const Tensor qkv = linear(block / "attn_qkv", own_norm.has() ? layer_norm(own_norm, x, epsilon) : h);
    const auto [q, k, v] = split_qkv(qkv, attention.n_head, attention.n_head_kv);
    x = x + linear(block / "attn_output", attend(attention, q, k, v));
    const bool parallel = graph.flag("parallel_residual");
    x = x + feed_forward(block, parallel ? h : layer_norm(block / "ffn_norm", x, epsilon), activation);
  }
  return logits(model, layer_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_falcon, module) { bind_architecture(module, forward); }
