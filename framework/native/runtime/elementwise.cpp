// The blocks that treat each token on its own: arithmetic, activations, views and a plugin's own kernels.
#include "runtime/elementwise.h"

#include <cmath>

namespace framework {
namespace {

template <class Function>
Tensor combine(Tensor a, Tensor b, ggml_tensor* (*ggml_form)(ggml_context*, ggml_tensor*, ggml_tensor*),
               Function function) {
  if (a->type != GGML_TYPE_F32 || b->type != GGML_TYPE_F32 || !ggml_can_repeat(b, a)) {
    throw Error("cannot combine " + describe(a) + " with " + describe(b) + " element by element, in F32");
  }
  const bool by_rows = ggml_is_matrix(a) && (b.width() == a.width() || b.width() == 1) &&
                       (b->ne[1] == 1 || b->ne[1] == a->ne[1]) && a->nb[0] == sizeof(float) &&
                       b->nb[0] == sizeof(float);
  Builder& builder = a.builder();
  ggml_tensor* const operands[] = {a, b};
  if (builder.uses_ggml_form(builder.placement.following(operands)) || !by_rows) return a.apply(ggml_form, b);
  return map_tokens({a, b}, a.width(), [function](const ggml_tensor* out, int64_t token) {
    const float *left = row(out->src[0], token), *end = left + out->ne[0],
                *right = row(out->src[1], out->src[1]->ne[1] > 1 ? token : 0);
    out->src[1]->ne[0] > 1
        ? std::transform(left, end, right, row(out, token), function)
        : std::transform(left, end, row(out, token), [&, one = *right](float x) { return function(x, one); });
  });
}

void multiply(const float* x, int64_t count, float factor, float* out) {
  std::transform(x, x + count, out, [factor](float value) { return value * factor; });
}

int64_t head_size(Tensor x, int n_head) {
  if (n_head <= 0 || x.width() % n_head != 0)
    throw Error(describe(x) + " does not split into " + std::to_string(n_head) + " heads");
  return x.width() / n_head;
}

}  // namespace

Weights vector_of(const Weights& weight, int64_t count) {
  const ggml_tensor* values = weight.builder().resources.weights.use(weight.name(), kFloats).tensor;
  if (ggml_nelements(values) != count)
    throw Error(weight.name() + " must have " + std::to_string(count) + " values");
  return weight;
}

Tensor split_heads(Tensor x, int64_t n_heads) {
  const int64_t size = x.width() / n_heads;
  return x.apply(ggml_view_3d, size, n_heads, x->ne[1], size * sizeof(float), x->nb[1], 0);
}

Tensor ggml_activation(Tensor x, Activation activation) {
  switch (activation) {
      // clang-format off
    case Activation::kSilu: return x.apply(ggml_silu);
    case Activation::kGeluTanh: return x.apply(ggml_gelu);
    case Activation::kGeluErf: return x.apply(ggml_gelu_erf);
    case Activation::kRelu: return x.apply(ggml_relu);
    case Activation::kReluSquared: return x.apply(ggml_relu).apply(ggml_sqr);
    case Activation::kTanh: return x.apply(ggml_tanh);
    case Activation::kSigmoid: return x.apply(ggml_sigmoid);
    default: return x;
      // clang-format on
  }
}

Tensor ggml_gated(Tensor gate, Tensor up, Activation activation) {
  // CUDA fuses these nodes with the products before them.
  if (activation == Activation::kSilu) return gate.apply(ggml_swiglu_split, up);
  if (activation == Activation::kGeluTanh) return gate.apply(ggml_geglu_split, up);
  return ggml_activation(contiguous(gate), activation) * up;
}

Tensor operator+(Tensor a, Tensor b) { return combine(a, b, ggml_add, std::plus<float>()); }
Tensor operator-(Tensor a, Tensor b) { return combine(a, b, ggml_sub, std::minus<float>()); }
Tensor operator*(Tensor a, Tensor b) { return combine(a, b, ggml_mul, std::multiplies<float>()); }

Tensor operator*(Tensor x, float factor) {
  x = as_rows(x, "a scale");
  if (factor == 1) return x;
  if (in_ggml_form(x)) return contiguous(x).apply(ggml_scale, factor);
  return map_tokens({x}, x.width(), [factor](const ggml_tensor* out, int64_t token) {
    multiply(row(out->src[0], token), out->ne[0], factor, row(out, token));
  });
}

Tensor scale(const Weights& layer, Tensor x, std::string_view child) {
  Builder& builder = x.builder();
  return x * builder.wrap(builder.resources.weights.use((layer / child).name(), kFloats));
}

Tensor activate(Tensor x, Activation activation) {
  x = as_rows(x, "activate()");
  if (activation == Activation::kNone) return x;
  if (in_ggml_form(x)) return ggml_activation(contiguous(x), activation);
  return map_tokens({x}, x.width(),
                    [=, kernels = x.builder().resources.kernels](const ggml_tensor* out, int64_t token) {
                      std::copy_n(row(out->src[0], token), out->ne[0], row(out, token));
                      kernels->activate(activation, row(out, token), nullptr, out->ne[0]);
                    });
}

Tensor gated(Tensor gate, Tensor up, Activation activation) {
  gate = as_rows(gate, "gated()"), up = as_rows(up, "gated()");
  if (!ggml_are_same_shape(gate, up)) throw Error("cannot gate " + describe(up) + " by " + describe(gate));
  if (in_ggml_form(gate)) return ggml_gated(gate, up, activation);
  return map_tokens({gate, up}, gate.width(),
                    [=, kernels = gate.builder().resources.kernels](const ggml_tensor* out, int64_t token) {
                      std::copy_n(row(out->src[0], token), out->ne[0], row(out, token));
                      kernels->activate(activation, row(out, token), row(out->src[1], token), out->ne[0]);
                    });
}

Tensor softcap(Tensor x, float cap) {
  x = as_rows(x, "softcap()");
  if (cap == 0) return x;
  if (in_ggml_form(x)) return (x * (1 / cap)).apply(ggml_tanh) * cap;
  // In pieces, since one token's logits are worth sharing out.
  const auto compute = [cap, &resources = x.builder().resources](const ggml_tensor* out, int64_t first) {
    constexpr int64_t kPiece = 4096;
    const int64_t n_pieces = ceil_div(out->ne[0], kPiece);
    resources.workers->run_chunked(first * n_pieces, out->ne[1] * n_pieces, kPiece, [&](int64_t i) {
      const int64_t token = i / n_pieces, start = i % n_pieces * kPiece,
                    count = std::min(kPiece, out->ne[0] - start);
      float* y = row(out, token) + start;
      multiply(row(out->src[0], token) + start, count, 1 / cap, y);
      resources.kernels->activate(Activation::kTanh, y, nullptr, count);
      multiply(y, count, cap, y);
    });
  };
  return x.builder().custom({x}, x.width(), x->ne[1], Reach::kSameToken, compute);
}

Tensor scale_by_position(Tensor q, float beta, int period) {
  Builder& builder = q.builder();
  if (beta == 0) return q;
  if (period <= 0) throw Error("an attention temperature needs a positive period");
  const auto fill = [=, &batch = builder.resources.batch](void* data) {
    std::ranges::transform(batch.positions, static_cast<float*>(data),
                           [=](int position) { return 1 + beta * std::log1p(float(position / period)); });
  };
  return q * builder.shared("temperatures " + std::to_string(beta) + " " + std::to_string(period),
                            [&] { return builder.input(GGML_TYPE_F32, 1, builder.shape.n_tokens, fill); });
}

Tensor slice(Tensor x, int64_t first, int64_t width) {
  x = as_rows(x, "slice()");
  if (first < 0 || width <= 0 || first + width > x.width())
    throw Error("a slice lies outside " + describe(x));
  return x.apply(ggml_view_2d, width, x->ne[1], x->nb[1], first * sizeof(float));
}

Tensor slice_heads(Tensor x, int n_head, int64_t first, int64_t width) {
  x = as_rows(x, "slice_heads()");
  const int64_t size = head_size(x, n_head);
  if (first < 0 || width <= 0 || first + width > size)
    throw Error("a slice lies outside the heads of " + describe(x));
  if (in_ggml_form(x)) {
    return x
        .apply(ggml_view_3d, width, n_head, x->ne[1], size * sizeof(float), x->nb[1], first * sizeof(float))
        .apply(ggml_cont_2d, width * n_head, x->ne[1]);
  }
  return map_tokens({x}, width * n_head, [=](const ggml_tensor* out, int64_t token) {
    for (int head = 0; head < n_head; ++head) {
      std::copy_n(row(out->src[0], token) + head * size + first, width, row(out, token) + head * width);
    }
  });
}

Tensor join_heads(Tensor a, Tensor b, int n_head) {
  a = as_rows(a, "join_heads()"), b = as_rows(b, "join_heads()");
  const int64_t left = head_size(a, n_head), right = head_size(b, n_head);
  if (a->ne[1] != b->ne[1]) throw Error("cannot join " + describe(a) + " with " + describe(b));
  if (in_ggml_form(b)) {
    return split_heads(a, n_head)
        .apply(ggml_concat, split_heads(b, n_head), 0)
        .apply(ggml_reshape_2d, a.width() + b.width(), a->ne[1]);
  }
  return map_tokens({a, b}, a.width() + b.width(), [=](const ggml_tensor* out, int64_t token) {
    float* y = row(out, token);
    for (int head = 0; head < n_head; ++head) {
      y = std::copy_n(row(out->src[0], token) + head * left, left, y);
      y = std::copy_n(row(out->src[1], token) + head * right, right, y);
    }
  });
}

Tensor map_tokens(const std::vector<Tensor>& inputs, int64_t width, TokenKernel kernel) {
  if (inputs.empty()) throw Error("map_tokens() needs an input");
  Builder& builder = inputs[0].builder();
  // The first input has a row for each token, or is a vector of their ids or positions.
  const int64_t n_tokens = inputs[0]->ne[inputs[0]->type == GGML_TYPE_I32 ? 0 : 1];
  return builder.custom(inputs, width, n_tokens, Reach::kSameToken,
                        [&resources = builder.resources, kernel](const ggml_tensor* out, int64_t first) {
                          resources.workers->run_chunked(first, out->ne[1], out->ne[0],
                                                         [&](int64_t token) { kernel(out, token); });
                        });
}

}  // namespace framework
