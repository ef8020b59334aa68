// Granite: LLaMA with scales on the embeddings, the scores, each part's output and the logits. A layer may
// have Mamba 2 in place of attention, and experts in place of its feed-forward.
#include <framework/plugin.h>

using namespace framework;

static Tensor self_attention(Graph graph, int layer, Tensor h) {
  const Weights block = graph.weights() / "blk" / layer;
  const Attention attention = {.n_head = graph.integer("n_head", layer),
                               .n_head_kv = graph.integer("n_head_kv", layer),
                               .rope = graph.flag("roped") ? rope(graph, Rope::kAdjacent) : Rope(),
                               .scale = graph.number("attention_scale")};
  const auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
  return linear(block / "attn_output", attend(attention, q, k, v));
}

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon"), residual = graph.number("residual_scale");

  Tensor x = embed(model / "token_embd", graph.tokens()) * graph.number("embedding_scale");
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    Tensor h = rms_norm(block / "attn_norm", x, epsilon);
    h = (block / "ssm_in").has() ? mamba2(block, mamba(graph, epsilon), h) : self_attention(graph, i, h);
    x = x + h * residual;
    h = rms_norm(block / "ffn_norm", x, epsilon);
    x = x + dense_or_experts(graph, block, h, Activation::kSilu) * residual;
  }
  return logits(model, rms_norm(model / "output_norm", x, epsilon)) * (1 / graph.number("logit_scale"));
}

NB_MODULE(_granite, module) { bind_architecture(module, forward); }
