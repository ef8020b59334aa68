// GPT-2: learned positions, layer norms and a plain feed-forward.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const auto activation = Activation(graph.integer("activation"));
  const int n_head = graph.integer("n_head");

  Tensor x = embed(model / "token_embd", graph.tokens()) + embed(model / "position_embd", graph.positions());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor qkv = linear(block / "attn_qkv", layer_norm(block / "attn_norm", x, epsilon));
    const auto [q, k, v] = split_qkv(qkv, n_head, n_head);
    x = x + linear(block / "attn_output", attend({n_head, n_head}, q, k, v));
    x = x + feed_forward(block, layer_norm(block / "ffn_norm", x, epsilon), activation);
  }
  return logits(model, layer_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_gpt2, module) { bind_architecture(module, forward); }
