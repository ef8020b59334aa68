// gpt-oss: attention with sinks and a window on every second layer, and experts with a clamped SwiGLU.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const auto norm = [&](const Weights& layer, Tensor x) {
    return rms_norm(layer, x, graph.number("epsilon"));
  };
  Attention attention = {graph.integer("n_head"), graph.integer("n_head_kv"), rope(graph, Rope::kHalves)};
  Experts mixture = experts(graph, Activation::kSilu);
  mixture.limit = graph.number("swiglu_limit");
  mixture.alpha = graph.number("swiglu_alpha");

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    attention.window = graph.integer("windows", i);
    const Tensor h = norm(block / "attn_norm", x);
    const auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
    KeyValues own = {k, v};
    x = x + linear(block / "attn_output", attend(attention, q, own, block / "attn_sinks"));
    x = x + mixture_of_experts(block, mixture, norm(block / "post_attention_norm", x));
  }
  return logits(model, norm(model / "output_norm", x));
}

NB_MODULE(_gpt_oss, module) { bind_architecture(module, forward); }
