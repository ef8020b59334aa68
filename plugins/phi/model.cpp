// Phi-3 and 4: LLaMA with fused projections, and rotary positions on halves of some of the channels.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const int n_head = graph.integer("n_head"), n_head_kv = graph.integer("n_head_kv");
  const int n_ff = graph.integer("n_ff");
  const Attention attention = {n_head, n_head_kv, rope(graph, Rope::kHalves), graph.integer("window")};

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor h = rms_norm(block / "attn_norm", x, epsilon);
    const auto [q, k, v] = (block / "attn_qkv").has()
                               ? split_qkv(linear(block / "attn_qkv", h), n_head, n_head_kv)
                               : linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
    x = x + linear(block / "attn_output", attend(attention, q, k, v));
    const Tensor both = linear(block / "ffn_up", rms_norm(block / "ffn_norm", x, epsilon));
    const Tensor gate = slice(both, 0, n_ff), up = slice(both, n_ff, n_ff);
    x = x + linear(block / "ffn_down", gated(gate, up, Activation::kSilu));
  }
  return logits(model, rms_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_phi, module) { bind_architecture(module, forward); }
