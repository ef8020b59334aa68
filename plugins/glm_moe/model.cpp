// GLM-4.5 and its successors: rotary positions on half of the channels, and experts after the first layers.
#include <framework/plugin.h>
#include <framework/precision.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const auto norm = [&](const Weights& layer, Tensor x) {
    return rms_norm(layer, x, graph.number("epsilon"));
  };
  const Attention attention = {graph.integer("n_head"), graph.integer("n_head_kv"),
                               rope(graph, Rope::kHalves)};

  Tensor x = with_given_states(graph, embed(model / "token_embd", graph.tokens()), graph.number("epsilon"));
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    for (const char* layer : {"attn_output", "ffn_down", "ffn_down_shexp"}) add_up_in_f32(block / layer);
    auto [q, k, v] =
        linear({block / "attn_q", block / "attn_k", block / "attn_v"}, norm(block / "attn_norm", x));
    if ((block / "attn_q_norm").has()) {
      q = norm(block / "attn_q_norm", q);
      k = norm(block / "attn_k_norm", k);
    }
    x = x + linear(block / "attn_output", attend(attention, q, k, v));
    x = x + dense_or_experts(graph, block, norm(block / "post_attention_norm", x), Activation::kSilu);
  }
  return logits(model, norm(model / "output_norm", x));
}

NB_MODULE(_glm_moe, module) { bind_architecture(module, forward); }
