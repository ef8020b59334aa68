// GPT-NeoX: rotary positions on part of each head, and a feed-forward that may run beside attention.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const auto activation = Activation(graph.integer("activation"));
  const int n_head = graph.integer("n_head");
  const Attention attention = {n_head, n_head, rope(graph, Rope::kHalves)};

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor qkv = linear(block / "attn_qkv", layer_norm(block / "attn_norm", x, epsilon));
    const auto [q, k, v] = split_qkv(qkv, n_head, n_head);
    const Tensor attended = x + linear(block / "attn_output", attend(attention, q, k, v));
    const Tensor h = layer_norm(block / "ffn_norm", graph.flag("parallel_residual") ? x : attended, epsilon);
    x = attended + feed_forward(block, h, activation);
  }
  return logits(model, layer_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_neox, module) { bind_architecture(module, forward); }
