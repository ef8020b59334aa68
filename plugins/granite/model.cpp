// Granite: LLaMA with scales on the embeddings, the scores, each part's output and the logits.
#include <framework/plugin.h>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon"), residual = graph.number("residual_scale");
  const Attention attention = {.n_head = graph.integer("n_head"),
                               .n_head_kv = graph.integer("n_head_kv"),
                               .rope = graph.flag("roped") ? rope(graph, Rope::kAdjacent) : Rope(),
                               .scale = graph.number("attention_scale")};

  Tensor x = embed(model / "token_embd", graph.tokens()) * graph.number("embedding_scale");
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor h = rms_norm(block / "attn_norm", x, epsilon);
    const auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
    x = x + linear(block / "attn_output", attend(attention, q, k, v)) * residual;
    x = x + gated_feed_forward(block, rms_norm(block / "ffn_norm", x, epsilon), Activation::kSilu) * residual;
  }
  return logits(model, rms_norm(model / "output_norm", x, epsilon)) * (1 / graph.number("logit_scale"));
}

NB_MODULE(_granite, module) { bind_architecture(module, forward); }
