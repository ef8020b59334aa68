// MPT: ALiBi in place of positions. Variants clip or normalise queries and keys, or learn their positions.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon"), clip = graph.number("clip");
  const auto activation = Activation(graph.integer("activation"));
  Attention attention = {graph.integer("n_head"), graph.integer("n_head_kv")};
  attention.alibi_bias = graph.number("alibi_bias");
  attention.scale = graph.number("scale");

  Tensor x = embed(model / "token_embd", graph.tokens());
  if ((model / "position_embd").has()) x = x + embed(model / "position_embd", graph.positions());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    Tensor qkv = linear(block / "attn_qkv", layer_norm(block / "attn_norm", x, epsilon));
    if (clip > 0) qkv = qkv.apply(ggml_clamp, -clip, clip);
    auto [q, k, v] = split_qkv(qkv, attention.n_head, attention.n_head_kv);
    if ((block / "attn_q_norm").has()) {
      q = layer_norm(block / "attn_q_norm", q, epsilon);
      k = layer_norm(block / "attn_k_norm", k, epsilon);
    }
    x = x + linear(block / "attn_output", attend(attention, q, k, v));
    x = x + feed_forward(block, layer_norm(block / "ffn_norm", x, epsilon), activation);
  }
  return logits(model, layer_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_mpt, module) { bind_architecture(module, forward); }
