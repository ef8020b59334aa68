// Layers that are a stack of matrices: experts, and a matrix for each head. Adapters are stacks too.
#include <numeric>

#include "runtime/elementwise.h"
#include "runtime/offload.h"
#include "runtime/product.h"
#include "runtime/rounding.h"
#include "runtime/routing.h"

namespace framework {
namespace {

// Stock forms keep a token's choices apart, as [width, 1 or n_choices, n_tokens].
Tensor by_choices(Tensor x, int64_t width) {
  return contiguous(x).apply(ggml_reshape_3d, width, x.width() / width, x->ne[1]);
}

Tensor by_tokens(Tensor y) { return y.apply(ggml_reshape_2d, y->ne[0] * y->ne[1], y->ne[2]); }

Tensor stock_product(const Weight& stack, Tensor x, Tensor ids) {
  const Tensor matrices = x.builder().wrap(stack);
  if (ids) return matrices.apply(ggml_mul_mat_id, x, ids);
  return matrices.apply(ggml_mul_mat, x.apply(ggml_permute, 0, 2, 1, 3))
      .apply(ggml_permute, 0, 2, 1, 3)
      .apply(ggml_cont);
}

Tensor twice(Tensor rows) { return rows.apply(ggml_concat, rows, 1); }

// Results are [height * n_choices, n_tokens]. An input is one for all of a token's choices, or as many as
// those.
class Stack {
 public:
  // Without `ids`, every token takes all matrices in order.
  Stack(Tensor ids, int64_t n_matrices)
      : ids_(ids), n_matrices_(n_matrices), n_choices_(ids ? ids.width() : n_matrices) {}

  std::vector<Tensor> linear(const std::vector<Weights>& layers, Tensor x, bool is_shared) const {
    std::vector<Projection> projections;
    for (const Weights& layer : layers) projections.push_back(project(layer, x, is_shared, "weight"));
    std::vector<Tensor> results = multiply(projections, x);
    for (size_t i = 0; i < layers.size(); ++i) {
      if (!layers[i].has("lora_a")) continue;
      const Tensor reduced = multiply({project(layers[i], x, is_shared, "lora_a")}, x)[0];
      results[i] = results[i] + multiply({project(layers[i], reduced, false, "lora_b")}, reduced)[0];
    }
    return results;
  }

  // The gate and the up projection in one product, or null where that cannot be. One layer holds both, as
  // halves.
  Tensor gated_at_once(const std::vector<Weights>& layers, Tensor x, const Experts& experts) const {
    std::vector<Projection> both;
    for (const Weights& layer : layers) {
      both.push_back(project(layer, x, true, "weight"));
      if (layer.has("lora_a") || both.back().matrix->device != both[0].matrix->device) return {};
    }
    if (x.builder().uses_ggml_form(both[0].matrix->device)) return gated_with_ggml(both, x, experts);
    if (both.size() == 1) both = halves_of(both[0]);
    if (both.empty() || both[0].height != both[1].height || experts.limit > 0) return {};
    both[0].activation = experts.activation;
    return stacked_product(both, x, ids_, Combine::kGated);
  }

 private:
  Projection project(const Weights& layer, Tensor x, bool is_shared, std::string_view child) const {
    const Projection projection = projection_of(layer, child, kStack);
    const Weight& matrix = *projection.matrix;
    if (matrix.n_matrices() != n_matrices_ || matrix.width() * (is_shared ? 1 : n_choices_) != x.width()) {
      throw Error((layer / child).name() + " is " + describe(matrix.tensor) + ", which does not fit " +
                  std::to_string(n_matrices_) + " matrices and an input of " + std::to_string(x.width()) +
                  " channels");
    }
    return projection;
  }

  std::vector<Tensor> multiply(const std::vector<Projection>& projections, Tensor x) const {
    const auto is_stock = [&](const Projection& each) {
      return x.builder().uses_ggml_form(each.matrix->device);
    };
    std::vector<Tensor> results;
    if (std::ranges::any_of(projections, is_stock)) {
      for (const Projection& each : projections) {
        results.push_back(is_stock(each) ? by_tokens(with_ggml(each, by_choices(x, each.matrix->width())))
                                         : stacked_product({each}, x, ids_));
      }
      return results;
    }
    const Tensor all = stacked_product(projections, x, ids_);
    for (int64_t first = 0; const Projection& each : projections) {
      results.push_back(slice(all, first, each.matrix->height() * n_choices_));
      first += results.back().width();
    }
    return results;
  }

  // CUDA fuses the products with the gating if they read one node, and not even a view lies between them.
  Tensor gated_with_ggml(const std::vector<Projection>& both, Tensor x, const Experts& experts) const {
    x = by_choices(x, x.width());
    Tensor gate = with_ggml(both[0], x), up;
    if (both.size() == 2) {
      up = with_ggml(both[1], x);
    } else {
      const auto half = [all = gate, size = gate.width() / 2](int which) {
        return all.apply(ggml_view_3d, size, all->ne[1], all->ne[2], all->nb[1], all->nb[2],
                         which * size * sizeof(float));
      };
      gate = half(0), up = half(1);
    }
    if (!ggml_are_same_shape(gate, up)) return {};
    return by_tokens(experts.limit > 0 ? gate.apply(ggml_swiglu_oai, up, experts.alpha, experts.limit)
                                       : ggml_gated(gate, up, experts.activation));
  }

  Tensor with_ggml(const Projection& projection, Tensor x) const {
    Builder& builder = x.builder();
    const Weight *matrix = projection.matrix, *bias = projection.bias, *scale = projection.scale;
    const int64_t n_tokens = x->ne[2];
    Tensor y =
        needs_remainders(builder, *matrix)
            ? adding_remainders(stock_product(*matrix, with_remainders(x, 2), ids_ ? twice(ids_) : ids_),
                                matrix->height() * n_choices_)
                  .apply(ggml_reshape_3d, matrix->height(), n_choices_, n_tokens)
            : stock_product(*matrix, x, ids_);
    if (scale) {
      Tensor factors = builder.wrap(*scale).apply(ggml_reshape_2d, 1, n_matrices_);
      if (ids_) {
        factors = builder.on(matrix->device, factors.apply(ggml_repeat_4d, 1, n_matrices_, n_tokens, 1))
                      .apply(ggml_get_rows, ids_);
      }
      y = y.apply(ggml_mul, factors);
    }
    if (!bias) return y;
    return ids_ ? y.apply(ggml_add_id, builder.wrap(*bias), ids_) : y.apply(ggml_add, builder.wrap(*bias));
  }

  Tensor ids_;
  int64_t n_matrices_, n_choices_;
};

Tensor clamped_swiglu(Tensor gate, Tensor up, float alpha, float limit) {
  if (!ggml_are_same_shape(gate, up)) throw Error("cannot gate " + describe(up) + " by " + describe(gate));
  if (in_ggml_form(gate)) return gate.apply(ggml_swiglu_oai, up, alpha, limit);
  return map_tokens({gate, up}, gate.width(),
                    [=, kernels = gate.builder().resources.kernels](const ggml_tensor* out, int64_t token) {
                      constexpr int64_t kRun = 256;
                      for (int64_t first = 0; first < out->ne[0]; first += kRun) {
                        const float *gates = row(out->src[0], token) + first,
                                    *ups = row(out->src[1], token) + first;
                        float factors[kRun], *y = row(out, token) + first;
                        const int64_t count = std::min(kRun, out->ne[0] - first);
                        for (int64_t i = 0; i < count; ++i) {
                          const float held = std::min(gates[i], limit);
                          y[i] = alpha * held;
                          factors[i] = held * (std::min(std::max(ups[i], -limit), limit) + 1);
                        }
                        kernels->activate(Activation::kSigmoid, y, factors, count);
                      }
                    });
}

// In the order of the shares, so that a token's sum does not depend on its batch.
Tensor weighted_sum(Tensor each, Tensor shares) {
  const int64_t n_used = shares.width(), width = each.width() / n_used;
  if (in_ggml_form(each)) {
    const Tensor terms =
        split_heads(each, n_used).apply(ggml_mul, shares.apply(ggml_reshape_3d, 1, n_used, each->ne[1]));
    std::vector<Tensor> views;
    for (int64_t i = 0; i < n_used; ++i) {
      views.push_back(terms.apply(ggml_view_2d, width, each->ne[1], terms->nb[2], i * terms->nb[1]));
      compute_now_on_device(views.back());
    }
    return std::accumulate(views.begin() + 1, views.end(), views[0],
                           [](Tensor sum, Tensor term) { return sum.apply(ggml_add, term); });
  }
  return map_tokens({each, shares}, width, [=](const ggml_tensor* out, int64_t token) {
    float* __restrict sum = row(out, token);
    std::fill_n(sum, width, 0.f);
    for (int64_t i = 0; i < n_used; ++i) {
      const float share = row(out->src[1], token)[i], *term = row(out->src[0], token) + i * width;
      for (int64_t c = 0; c < width; ++c) sum[c] += share * term[c];
    }
  });
}

Tensor inner_layer(const Weights& block, const Experts& experts, const Stack& stack, Tensor x) {
  const Weights fused = block / "ffn_gate_up_exps", gate = block / "ffn_gate_exps",
                up = block / "ffn_up_exps";
  if (!fused.has() && !gate.has()) return activate(stack.linear({up}, x, true)[0], experts.activation);
  const std::vector<Weights> layers = fused.has() ? std::vector{fused} : std::vector{gate, up};
  if (const Tensor y = stack.gated_at_once(layers, x, experts)) return y;
  std::vector<Tensor> both = stack.linear(layers, x, true);
  if (fused.has()) {
    const int64_t half = both[0].width() / experts.n_used / 2;
    both = {slice_heads(both[0], experts.n_used, 0, half), slice_heads(both[0], experts.n_used, half, half)};
  }
  return experts.limit > 0 ? clamped_swiglu(both[0], both[1], experts.alpha, experts.limit)
                           : gated(both[0], both[1], experts.activation);
}

}  // namespace

Experts experts(Graph graph, Activation activation) {
  return {.n_used = graph.integer("experts_used"),
          .scoring = Experts::Scoring(std::clamp(graph.integer("expert_scoring"), 0, 3)),
          .normalise = graph.flag("expert_normalise"),
          .scale = graph.number("expert_scale"),
          .n_groups = graph.integer("expert_groups"),
          .n_groups_used = graph.integer("expert_groups_used"),
          .activation = activation};
}

Tensor routed_feed_forward(const Weights& block, const Experts& experts, Tensor x, Tensor scores) {
  x = as_rows(x, block.name());
  auto [ids, shares] = route(block, experts, scores);
  if (scores->ne[1] != x->ne[1]) throw Error("the router of " + block.name() + " must score every token");
  Builder& builder = x.builder();
  const Weights down = block / "ffn_down_exps";
  const Offload offload(down, kStack, x, double(experts.n_used) / scores.width());
  const Device home = builder.placement.of(x), device = use_matrix(down / "weight", kStack).device;
  if (device != home) {
    // All that the experts need is computed first, so that the graph crosses over once, and once back.
    for (const Tensor each : {x, ids, shares}) ggml_build_forward_expand(builder.graph(), each);
    if (builder.uses_ggml_form(device))
      x = brought_to(device, x), ids = brought_to(device, ids), shares = brought_to(device, shares);
  }
  const Stack stack(ids, scores.width());
  const Tensor each = stack.linear({down}, inner_layer(block, experts, stack, x), false)[0];
  return brought_to(home, weighted_sum(each, shares));
}

Tensor shared_feed_forward(const Weights& block, Tensor x, Activation activation) {
  const Weights gate = block / "ffn_gate_shexp", up = block / "ffn_up_shexp",
                weight = block / "ffn_gate_inp_shexp";
  const Tensor y = linear(block / "ffn_down_shexp",
                          gate.has() ? gated_linear(gate, up, x, activation) : linear(up, x, activation));
  return weight.has() ? y * linear(weight, x, Activation::kSigmoid) : y;
}

Tensor mixture_of_experts(const Weights& block, const Experts& experts, Tensor x) {
  const Tensor y = routed_feed_forward(block, experts, x, linear(block / "ffn_gate_inp", x));
  return (block / "ffn_up_shexp").has() ? y + shared_feed_forward(block, x, experts.activation) : y;
}

Tensor dense_or_experts(Graph graph, const Weights& block, Tensor x, Activation activation) {
  return (block / "ffn_gate_inp").has() ? mixture_of_experts(block, experts(graph, activation), x)
                                        : gated_feed_forward(block, x, activation);
}

Tensor linear_by_heads(const Weights& layer, Tensor x) {
  const Stack stack({}, projection_of(layer, "weight", kStack).matrix->n_matrices());
  return stack.linear({layer}, as_rows(x, layer.name()), false)[0];
}

}  // namespace framework
