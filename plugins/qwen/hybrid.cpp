// Qwen3-Next and Qwen 3.5: a gated delta net in most layers, and attention with a gated result in the rest.
#include <framework/plugin.h>

using namespace framework;

static Tensor gated_attention(Graph graph, const Weights& block, Tensor x) {
  const float epsilon = graph.number("epsilon");
  const int n_head = graph.integer("n_head"), size = graph.integer("key_size");
  const auto [q_and_gate, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, x);
  const Tensor q = slice_heads(q_and_gate, n_head, 0, size);
  const Tensor gate = slice_heads(q_and_gate, n_head, size, graph.integer("value_size"));
  const Tensor y =
      attend({n_head, graph.integer("n_head_kv"), rope(graph, Rope::kHalves)},
             rms_norm(block / "attn_q_norm", q, epsilon), rms_norm(block / "attn_k_norm", k, epsilon), v);
  return linear(block / "attn_output", gated(gate, y, Activation::kSigmoid));
}

// Queries with keys and values, the result's gate, beta and alpha.
static std::array<Tensor, 4> project(const Weights& block, const DeltaRule& rule, Tensor x) {
  if (!(block / "ssm_ba").has())
    return linear({block / "attn_qkv", block / "attn_gate", block / "ssm_beta", block / "ssm_alpha"}, x);
  // Qwen3-Next has the betas and then the alphas of each key head in turn.
  const auto [qkv, gate, both] = linear({block / "attn_qkv", block / "attn_gate", block / "ssm_ba"}, x);
  const int count = rule.n_value_heads / rule.n_key_heads;
  return {qkv, gate, slice_heads(both, rule.n_key_heads, 0, count),
          slice_heads(both, rule.n_key_heads, count, count)};
}

static Tensor gated_delta_net(Graph graph, const Weights& block, Tensor x) {
  const DeltaRule rule = {graph.integer("delta_n_key_heads"), graph.integer("delta_n_value_heads"),
                          graph.integer("delta_key_size"), graph.integer("delta_value_size"),
                          graph.flag("delta_tiled")};
  const auto [qkv, gate, beta, alpha] = project(block, rule, x);
  const Tensor mixed = causal_convolution(block / "ssm_conv1d", qkv, Activation::kSilu);
  const Tensor y = rms_norm(block / "ssm_norm", gated_delta_rule(block, rule, mixed, alpha, beta),
                            graph.number("epsilon"));
  return linear(block / "ssm_out", gated(gate, y, Activation::kSilu));
}

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");

  Tensor x = with_given_states(graph, embed(model / "token_embd", graph.tokens()), epsilon);
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor h = rms_norm(block / "attn_norm", x, epsilon);
    x = x + ((block / "ssm_out").has() ? gated_delta_net(graph, block, h) : gated_attention(graph, block, h));
    x = x + dense_or_experts(graph, block, rms_norm(block / "post_attention_norm", x, epsilon),
                             Activation::kSilu);
  }
  return logits(model, rms_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_hybrid, module) { bind_architecture(module, forward); }
