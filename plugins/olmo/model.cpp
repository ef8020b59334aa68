// OLMo 2 and 3: norms after each part instead of before, and over all of the queries and all of the keys.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const auto norm = [&](const Weights& layer, Tensor x) {
    return rms_norm(layer, x, graph.number("epsilon"));
  };
  const int n_head = graph.integer("n_head"), n_head_kv = graph.integer("n_head_kv");

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const int window = graph.integer("windows", i);
    const Attention attention = {n_head, n_head_kv, rope(graph, Rope::kHalves, window ? "window_" : ""),
                                 window};
    auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, x);
    q = norm(block / "attn_q_norm", q);
    k = norm(block / "attn_k_norm", k);
    x = x + norm(block / "post_attention_norm", linear(block / "attn_output", attend(attention, q, k, v)));
    x = x + norm(block / "post_ffw_norm", gated_feed_forward(block, x, Activation::kSilu));
  }
  return logits(model, norm(model / "output_norm", x));
}

NB_MODULE(_olmo, module) { bind_architecture(module, forward); }
