// Nemotron-H: each layer is one of Mamba 2, attention without positions, a feed-forward, or experts.
#include <framework/plugin.h>

using namespace framework;

// The routed experts may work on a narrower copy of the input.
static Tensor sparse(const Weights& block, const Experts& experts, Tensor h) {
  if (!(block / "ffn_latent_down").has()) return mixture_of_experts(block, experts, h);
  const Tensor scores = linear(block / "ffn_gate_inp", h);
  const Tensor y = routed_feed_forward(block, experts, linear(block / "ffn_latent_down", h), scores);
  return linear(block / "ffn_latent_up", y) + shared_feed_forward(block, h, experts.activation);
}

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const auto activation = Activation(graph.integer("activation"));

  Tensor x = embed(model / "token_embd", graph.tokens());
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor h = rms_norm(block / "attn_norm", x, epsilon);
    if ((block / "ssm_in").has()) {
      x = x + mamba2(block, mamba(graph, epsilon), h);
    } else if ((block / "attn_q").has()) {
      const Attention attention = {graph.integer("n_head", i), graph.integer("n_head_kv", i)};
      const auto [q, k, v] = linear({block / "attn_q", block / "attn_k", block / "attn_v"}, h);
      x = x + linear(block / "attn_output", attend(attention, q, k, v));
    } else if ((block / "ffn_gate_inp").has()) {
      Experts chosen = experts(graph, activation);
      chosen.n_used = graph.integer("experts_used_by_layer", i);
      x = x + sparse(block, chosen, h);
    } else {
      x = x + feed_forward(block, h, activation);
    }
  }
  return logits(model, rms_norm(model / "output_norm", x, epsilon));
}

NB_MODULE(_nemotron, module) { bind_architecture(module, forward); }
