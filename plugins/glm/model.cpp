// GLM-4: norms before and after each part, rotary positions on half of the channels, and a fused gate.
#include <framework/plugin.h>
#include <framework/precision.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const auto norm = [&](const Weights& layer, Tensor x) {
    return rms_norm(layer, x, graph.number("epsilon"));
  };
  const Rope::Pairing pairing = graph.flag("rope_on_halves") ? Rope::kHalves : Rope::kAdjacent;
  const Attention attention = {graph.integer("n_head"), graph.integer("n_head_kv"), rope(graph, pairing)};
  const int n_ff = graph.integer("n_ff");

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    for (const char* layer : {"attn_output", "ffn_down"}) add_up_in_f32(block / layer);
    const Tensor h = norm(block / "attn_norm", x);
    const auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
    x = x + norm(block / "post_attention_norm", linear(block / "attn_output", attend(attention, q, k, v)));
    const Tensor both = linear(block / "ffn_up", norm(block / "ffn_norm", x));
    const Tensor inner = gated(slice(both, 0, n_ff), slice(both, n_ff, n_ff), Activation::kSilu);
    x = x + norm(block / "post_ffw_norm", linear(block / "ffn_down", inner));
  }
  return logits(model, norm(model / "output_norm", x));
}

NB_MODULE(_glm, module) { bind_architecture(module, forward); }
