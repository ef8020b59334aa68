// DeepSeek V2 and V3: latent attention, and experts after the first layers.
#include <framework/plugin.h>

using namespace framework;

// Every head's keys and values are linear in one latent, so the cache holds only that. Queries are brought
// into its space, and results out of it. A few more channels carry the rope.
static Tensor latent_attention(Graph graph, const Weights& block, Tensor x) {
  constexpr float kEpsilon = 1e-6f;  // of these two norms, whatever the others have
  const int n_head = graph.integer("n_head"), n_latent = graph.integer("n_latent"),
            n_plain = graph.integer("n_plain"), n_rope = graph.integer("n_rope");
  const Attention attention = {.n_head = n_head,
                               .n_head_kv = 1,
                               .rope = rope(graph, Rope::kAdjacent),
                               .scale = graph.number("attention_scale")};
  const bool is_low_rank = (block / "attn_q_a").has();
  auto [q, kv] = linear({block / (is_low_rank ? "attn_q_a" : "attn_q"), block / "attn_kv_a_mqa"}, x);
  if (is_low_rank) q = linear(block / "attn_q_b", rms_norm(block / "attn_q_a_norm", q, kEpsilon));
  q = scale_by_position(q, graph.number("temperature"), graph.integer("temperature_period"));
  q = join_heads(linear_by_heads(block / "attn_k_b", slice_heads(q, n_head, 0, n_plain)),
                 slice_heads(q, n_head, n_plain, n_rope), n_head);
  const Tensor latent = rms_norm(block / "attn_kv_a_norm", slice(kv, 0, n_latent), kEpsilon);
  KeyValues own = {.k = join_heads(latent, slice(kv, n_latent, n_rope), 1), .latent_size = n_latent};
  return linear(block / "attn_output", linear_by_heads(block / "attn_v_b", attend(attention, q, own)));
}

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");

  Tensor x = with_given_states(graph, embed(model / "token_embd", graph.tokens()), epsilon);
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    x = x + latent_attention(graph, block, rms_norm(block / "attn_norm", x, epsilon));
    x = x + dense_or_experts(graph, block, rms_norm(block / "ffn_norm", x, epsilon), Activation::kSilu);
  }
  return logits(model, rms_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_deepseek, module) { bind_architecture(module, forward); }
