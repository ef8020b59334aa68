// Gemma 4. Windowed and full layers each have a head size and a rope of their own. The small models give
// every layer an embedding of the token, and their last layers read the caches of earlier ones.
// An assistant is a few such layers, which read the caches of its model.
#include <framework/plugin.h>

#include <cmath>

using namespace framework;

static Tensor forward(Graph graph) {
  const Weights model = graph.weights();
  const float epsilon = graph.number("epsilon");
  const auto norm = [&](const Weights& layer, Tensor x) { return rms_norm(layer, x, epsilon); };
  const auto activation = Activation(graph.integer("activation"));
  const bool is_assistant = graph.has("model_caches");

  KeyValues latest[2];  // of the full layers, and of the windowed ones
  const auto self_attention = [&](const Weights& block, int i, Tensor x) {
    const int window = graph.integer("windows", i);
    const Attention attention = {.n_head = graph.integer("n_head", i),
                                 .n_head_kv = graph.integer("n_head_kv", i),
                                 .rope = rope(graph, Rope::kHalves, window ? "window_" : ""),
                                 .window = window,
                                 .scale = 1};
    std::vector<Weights> layers = {block / "attn_q"};
    const bool has_cache = i < graph.integer("n_layer_with_cache");
    if (has_cache) layers.push_back(block / "attn_k");
    if (has_cache && (block / "attn_v").has()) layers.push_back(block / "attn_v");  // or the keys serve
    const std::vector<Tensor> qkv = linear_each(layers, x);
    KeyValues& source = latest[window > 0];
    if (has_cache) {
      source = {norm(block / "attn_k_norm", qkv[1]),
                rms_norm(qkv.back(), qkv[0].width() / attention.n_head, epsilon)};
    }
    const Tensor q = norm(block / "attn_q_norm", qkv[0]);
    return linear(block / "attn_output", is_assistant
                                             ? attend_to_model(attention, q, graph.integer("model_caches", i))
                                             : attend(attention, q, source));
  };

  const auto dense_and_routed = [&](const Weights& block, Tensor x) {
    const Tensor dense = gated_feed_forward(block, norm(block / "ffn_norm", x), activation);
    const Weights router = block / "ffn_gate_inp";
    if (!router.has()) return dense;
    const Tensor unit = rms_norm(x, x.width(), epsilon) * (1 / std::sqrt(float(x.width())));
    const Tensor routed =
        routed_feed_forward(block, experts(graph, activation), norm(block / "pre_ffw_norm_2", x),
                            linear(router, scale(router, unit, "scale")));
    return norm(block / "post_ffw_norm_1", dense) + norm(block / "post_ffw_norm_2", routed);
  };

  Tensor x = embed(model / "token_embd", graph.tokens());
  const int per_layer = graph.integer("per_layer_width");
  Tensor layer_inputs;  // [per_layer * n_layer, n_tokens]
  if (per_layer) {
    const Tensor projected = norm(model / "per_layer_proj_norm", linear(model / "per_layer_model_proj", x));
    const Tensor own = embed(model / "per_layer_token_embd", graph.tokens());
    layer_inputs = (own + projected * (1 / std::sqrt(float(per_layer)))) * std::sqrt(per_layer / 2.f);
  }
  x = x * std::sqrt(float(x.width()));
  if (is_assistant)
    x = linear(model / "nextn.pre_projection", join_heads(x, graph.given_states(x.width()), 1));
  for (int i = 0; i < graph.integer("n_layer"); ++i) {
    const Weights block = model / "blk" / i;
    x = x + norm(block / "post_attention_norm", self_attention(block, i, norm(block / "attn_norm", x)));
    x = x + norm(block / "post_ffw_norm", dense_and_routed(block, x));
    if (per_layer) {
      // A copy, since a view would take every layer's channels with it to another device.
      const Tensor input = slice_heads(layer_inputs, 1, int64_t(i) * per_layer, per_layer);
      x = x + norm(block / "post_norm",
                   linear(block / "proj", input * linear(block / "inp_gate", x, activation)));
    }
    if ((block / "layer_output_scale").has()) x = scale(block / "layer_output_scale", x);
  }
  x = norm(model / "output_norm", x);
  if (is_assistant) return logits(model, x, linear(model / "nextn.post_projection", x));
  return softcap(logits(model, x), graph.number("final_cap"));
}

NB_MODULE(_gemma4, module) { bind_architecture(module, forward); }
