// LLaMA, Mistral and Mixtral: RMS norms, rotary positions on adjacent pairs, and a gated feed-forward.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const Attention attention = {.n_head = graph.integer("n_head"),
                               .n_head_kv = graph.integer("n_head_kv"),
                               .rope = rope(graph, Rope::kAdjacent),
                               .window = graph.integer("window")};

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor h = rms_norm(block / "attn_norm", x, epsilon);
    const auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
    x = x + linear(block / "attn_output", attend(attention, q, k, v));
    x = x + dense_or_experts(graph, block, rms_norm(block / "ffn_norm", x, epsilon), Activation::kSilu);
  }
  return logits(model, rms_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_llama, module) { bind_architecture(module, forward); }
