// Mistral 3: LLaMA whose queries grow with their position, which keeps attention sharp in a long context.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon"), beta = graph.number("temperature_scale");
  const Attention attention = {.n_head = graph.integer("n_head"),
                               .n_head_kv = graph.integer("n_head_kv"),
                               .rope = rope(graph, Rope::kAdjacent),
                               .window = graph.integer("window")};

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor h = rms_norm(block / "attn_norm", x, epsilon);
    auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
    q = scale_by_position(q, beta, graph.integer("original_context"));
    x = x + linear(block / "attn_output", attend(attention, q, k, v));
    x = x + gated_feed_forward(block, rms_norm(block / "ffn_norm", x, epsilon), Activation::kSilu);
  }
  return logits(model, rms_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_mistral, module) { bind_architecture(module, forward); }
