// Qwen 2 and 3, dense or with experts: rotary positions on halves, a window for each layer, and in 3 a norm
// on each query and key head.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  Attention attention = {graph.integer("n_head"), graph.integer("n_head_kv"), rope(graph, Rope::kHalves)};

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor h = rms_norm(block / "attn_norm", x, epsilon);
    auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
    if ((block / "attn_q_norm").has()) {
      q = rms_norm(block / "attn_q_norm", q, epsilon);
      k = rms_norm(block / "attn_k_norm", k, epsilon);
    }
    attention.window = graph.integer("windows", i);
    x = x + linear(block / "attn_output", attend(attention, q, k, v));
    x = x + dense_or_experts(graph, block, rms_norm(block / "ffn_norm", x, epsilon), Activation::kSilu);
  }
  return logits(model, rms_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_qwen, module) { bind_architecture(module, forward); }
