// Gemma 2 and 3: norms before and after each part, and windows on most layers. 2 caps its scores and logits;
// 3 normalises each query and key head, and has a second rope for the windows. EmbeddingGemma is 3 as an
// encoder.
#include <framework/plugin.h>

#include <cmath>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const auto norm = [&](const Weights& layer, Tensor x) {
    return rms_norm(layer, x, graph.number("epsilon"));
  };
  const auto activation = Activation(graph.integer("activation"));
  const char* const window_rope = graph.has("window_rope_frequencies") ? "window_" : "";
  const bool is_encoder = graph.has("is_encoder");

  Tensor x = embed(model / "token_embd", graph.tokens());
  x = x * std::sqrt(float(x.width()));
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const int window = graph.integer("windows", i);
    const Attention attention = {.n_head = graph.integer("n_head"),
                                 .n_head_kv = graph.integer("n_head_kv"),
                                 .rope = rope(graph, Rope::kHalves, window ? window_rope : ""),
                                 .window = window,
                                 .scale = graph.number("attention_scale"),
                                 .softcap = graph.number("attention_cap")};
    auto [q, k, v] =
        linear({block / "attn_q", block / "attn_k", block / "attn_v"}, norm(block / "attn_norm", x));
    if ((block / "attn_q_norm").has()) {
      q = norm(block / "attn_q_norm", q);
      k = norm(block / "attn_k_norm", k);
    }
    const Tensor seen = is_encoder ? attend_both_ways(attention, q, k, v) : attend(attention, q, k, v);
    x = x + norm(block / "post_attention_norm", linear(block / "attn_output", seen));
    x = x + norm(block / "post_ffw_norm", gated_feed_forward(block, norm(block / "ffn_norm", x), activation));
  }
  x = norm(model / "output_norm", x);
  return is_encoder ? hidden_states(x) : softcap(logits(model, x), graph.number("final_cap"));
}

NB_MODULE(_gemma, module) { bind_architecture(module, forward); }
