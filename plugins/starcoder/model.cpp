// StarCoder: GPT-2's block, in which all queries may share one key/value head.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const auto activation = Activation(graph.integer("activation"));
  const Attention attention = {graph.integer("n_head"), graph.integer("n_head_kv")};

  Tensor x = embed(model / "token_embd", graph.tokens()) + embed(model / "position_embd", graph.positions());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor qkv = linear(block / "attn_qkv", layer_norm(block / "attn_norm", x, epsilon));
    const auto [q, k, v] = split_qkv(qkv, attention.n_head, attention.n_head_kv);
    x = x + linear(block / "attn_output", attend(attention, q, k, v));
    x = x + feed_forward(block, layer_norm(block / "ffn_norm", x, epsilon), activation);
  }
  return logits(model, layer_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_starcoder, module) { bind_architecture(module, forward); }
