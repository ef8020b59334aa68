// SmolLM3: LLaMA in which some layers have no rotary positions.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const int n_head = graph.integer("n_head"), n_head_kv = graph.integer("n_head_kv");

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const int window = graph.integer("windows", i);
    const Attention attention = {n_head, n_head_kv,
                                 graph.flag("roped", i) ? rope(graph, Rope::kAdjacent) : Rope(), window};
    const Tensor h = rms_norm(block / "attn_norm", x, epsilon);
    const auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
    x = x + linear(block / "attn_output", attend(attention, q, k, v));
    x = x + gated_feed_forward(block, rms_norm(block / "ffn_norm", x, epsilon), Activation::kSilu);
  }
  return logits(model, rms_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_smollm, module) { bind_architecture(module, forward); }
