// RWKV 4 to 7: a recurrence in place of attention, and blends with the previous token in place of positions.
#include <framework/plugin.h>

#include "blend.h"
#include "wkv.h"

using namespace rwkv;

// Versions 4 and 5, whose blends are for k, v, r and, from 5.2, g.
static Tensor time_mix5(const Weights& block, Tensor u, int head_size) {
  const bool gated = (block / "time_mix_gate").has();
  const auto x = blend(u, block / "time_mix_lerp_fused", gated ? 4 : 3);
  const Tensor k = linear(block / "time_mix_key", x[0]), v = linear(block / "time_mix_value", x[1]);
  const Tensor r = linear(block / "time_mix_receptance", x[2]);
  if (head_size == 0) return wkv4(block, r, k, v);
  return wkv5(block, head_size, r, k, v,
              gated ? linear(block / "time_mix_gate", x[3], Activation::kSilu) : Tensor());
}

static Tensor time_mix6(const Weights& block, Tensor u, int head_size) {
  const Tensor z =
      linear(block / "time_mix_w1", blend(u, block / "time_mix_lerp_x", 1)[0], Activation::kTanh);
  const auto x = blend(u, block / "time_mix_lerp_fused", 5, block / "time_mix_w2", z);
  const auto y = linear_each({{block / "time_mix_receptance", x[3]},
                              {block / "time_mix_key", x[1]},
                              {block / "time_mix_value", x[2]},
                              {block / "time_mix_gate", x[4], Activation::kSilu},
                              {block / "time_mix_decay_w1", x[0], Activation::kTanh}});
  return wkv6(block, head_size, y[0], y[1], y[2], y[3], linear(block / "time_mix_decay_w2", y[4]));
}

// The first layer leaves its values in `v_first`, for the later ones.
static Tensor time_mix7(const Weights& block, Tensor u, int head_size, Tensor& v_first) {
  const auto x = blend(u, block / "time_mix_lerp_fused", 6);
  std::vector<Linear> first = {{block / "time_mix_receptance", x[0]},
                               {block / "time_mix_key", x[2]},
                               {block / "time_mix_value", x[3]},
                               {block / "time_mix_g1", x[5], Activation::kSigmoid},
                               {block / "time_mix_w1", x[1], Activation::kTanh},
                               {block / "time_mix_a1", x[4]}};
  if (v_first) first.push_back({block / "time_mix_v1", x[3]});
  const auto y = linear_each(first);
  // From the fourth on, they are the narrow layers of low-rank pairs.
  std::vector<Linear> second = {
      {block / "time_mix_g2", y[3]}, {block / "time_mix_w2", y[4]}, {block / "time_mix_a2", y[5]}};
  if (v_first) second.push_back({block / "time_mix_v2", y[6]});
  const auto z = linear_each(second);
  const Projections7 projections = {.r = y[0],
                                    .k = y[1],
                                    .v = y[2],
                                    .g = z[0],
                                    .w = z[1],
                                    .a = z[2],
                                    .v_first = v_first,
                                    .v_gate = v_first ? z[3] : Tensor()};
  if (!v_first) v_first = projections.v;
  return wkv7(block, head_size, projections);
}

static Tensor channel_mix(const Weights& block, Tensor u, bool gated) {
  const Tensor x_k = blend(u, block / "channel_mix_lerp_k", 1)[0];
  const Tensor y =
      linear(block / "channel_mix_value", linear(block / "channel_mix_key", x_k, Activation::kReluSquared));
  if (!gated) return y;
  const Tensor x_r = blend(u, block / "channel_mix_lerp_r", 1)[0];
  return y * linear(block / "channel_mix_receptance", x_r, Activation::kSigmoid);
}

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const int version = graph.integer("version"), head_size = graph.integer("head_size");
  const int rescale_every = graph.integer("rescale_every");

  Tensor x = layer_norm(model / "token_embd_norm", embed(model / "token_embd", graph.tokens()), epsilon);
  Tensor v_first;
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    const Tensor u = layer_norm(block / "attn_norm", x, epsilon);
    const Tensor mixed = version == 7   ? time_mix7(block, u, head_size, v_first)
                         : version == 6 ? time_mix6(block, u, head_size)
                                        : time_mix5(block, u, head_size);
    x = x + linear(block / "time_mix_output", mixed);
    x = x + channel_mix(block, layer_norm(block / "attn_norm_2", x, epsilon), version < 7);
    // The converter has divided the outputs of later layers to match.
    if (rescale_every > 0 && (i + 1) % rescale_every == 0) x = x * 0.5f;
  }
  return logits(model, layer_norm(model / "output_norm", x, graph.number("output_epsilon")));
}

NB_MODULE(_rwkv, module) { bind_architecture(module, forward); }
