// LFM2: most layers have a short gated convolution in place of attention, and later ones may have experts.
#include <framework/plugin.h>

using namespace framework;

static Tensor short_convolution(const Weights& layer, Tensor h) {
  const Tensor all = linear(layer / "in_proj", h);
  const auto third = [&](int i) { return slice(all, i * h.width(), h.width()); };
  return linear(layer / "out_proj", third(1) * causal_convolution(layer / "conv", third(0) * third(2)));
}

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor h = rms_norm(block / "attn_norm", x, epsilon);
    if (const int n_head_kv = graph.integer("n_head_kv", i)) {
      const Attention attention = {graph.integer("n_head", i), n_head_kv, rope(graph, Rope::kHalves),
                                   graph.integer("windows", i)};
      auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
      q = rms_norm(block / "attn_q_norm", q, epsilon), k = rms_norm(block / "attn_k_norm", k, epsilon);
      x = x + linear(block / "attn_output", attend(attention, q, k, v));
    } else {
      x = x + short_convolution(block / "shortconv", h);
    }
    x = x + dense_or_experts(graph, block, rms_norm(block / "ffn_norm", x, epsilon), Activation::kSilu);
  }
  return logits(model, rms_norm(model / "token_embd_norm", x, epsilon));  // GGUF's name for the last norm
}

NB_MODULE(_lfm, module) { bind_architecture(module, forward); }
