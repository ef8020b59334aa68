// The blocks that treat each token on its own: norms, arithmetic, views and a plugin's own kernels.
#include "runtime/builder.h"

namespace framework {
namespace {

Tensor normalise(const Weights& norm, Tensor x, float epsilon, bool centre) {
  x = as_rows(x, norm.name());
  Builder& builder = x.builder();
  builder.watch(norm.name(), x);
  const Weight& scale = builder.resources.weights.use((norm / "weight").name(), kFloats);
  const Weight* shift = builder.bias_of(norm, scale.device);
  const Tensor weight = builder.wrap(scale), bias = shift ? builder.wrap(*shift) : Tensor();
  const int64_t size = weight.width(), width = x.width();
  if (!ggml_is_vector(weight) || width % size != 0 || (bias && !ggml_are_same_shape(weight, bias))) {
    throw Error(norm.name() + " is " + describe(weight) + ", but its input has " + std::to_string(width) +
                " channels");
  }
  if (!(epsilon >= 0)) throw Error(norm.name() + " has a negative epsilon");
  if (builder.uses_ggml_form(scale.device)) {
    // A view would be copied between devices a second time, beside x itself.
    const bool by_heads = size < width;
    Tensor y =
        by_heads ? x.apply(ggml_view_3d, size, width / size, x->ne[1], size * sizeof(float), x->nb[1], 0) : x;
    y = builder.on(scale.device, y.apply(centre ? ggml_norm : ggml_rms_norm, epsilon))
            .apply(ggml_mul, weight);
    if (bias) y = y.apply(ggml_add, bias);
    return by_heads ? y.apply(ggml_reshape_2d, width, x->ne[1]) : y;
  }
  const kernels::Kernels* kernels = builder.resources.kernels;
  return map_tokens({x}, width, [=](const ggml_tensor* out, int64_t token) {
    for (int64_t head = 0; head < width; head += size) {
      kernels->normalise(row(out->src[0], token) + head, row(weight, 0), bias ? row(bias, 0) : nullptr,
                         centre, epsilon, size, row(out, token) + head);
    }
  });
}

template <class Function>
Tensor combine(Tensor a, Tensor b, ggml_tensor* (*ggml_form)(ggml_context*, ggml_tensor*, ggml_tensor*),
               Function function) {
  if (a->type != GGML_TYPE_F32 || b->type != GGML_TYPE_F32 || !ggml_can_repeat(b, a)) {
    throw Error("cannot combine " + describe(a) + " with " + describe(b) + " element by element, in F32");
  }
  const bool by_rows = ggml_is_matrix(a) && a.width() == b.width() &&
                       (b->ne[1] == 1 || b->ne[1] == a->ne[1]) && a->nb[0] == sizeof(float) &&
                       b->nb[0] == sizeof(float);
  Builder& builder = a.builder();
  ggml_tensor* const operands[] = {a, b};
  if (builder.uses_ggml_form(builder.placement.following(operands)) || !by_rows) return a.apply(ggml_form, b);
  return map_tokens({a, b}, a.width(), [function](const ggml_tensor* out, int64_t token) {
    const float *left = row(out->src[0], token),
                *right = row(out->src[1], out->src[1]->ne[1] > 1 ? token : 0);
    std::transform(left, left + out->ne[0], right, row(out, token), function);
  });
}

}  // namespace

Tensor rms_norm(const Weights& norm, Tensor x, float epsilon) { return normalise(norm, x, epsilon, false); }
Tensor layer_norm(const Weights& norm, Tensor x, float epsilon) { return normalise(norm, x, epsilon, true); }

Tensor operator+(Tensor a, Tensor b) { return combine(a, b, ggml_add, std::plus<float>()); }
Tensor operator-(Tensor a, Tensor b) { return combine(a, b, ggml_sub, std::minus<float>()); }
Tensor operator*(Tensor a, Tensor b) { return combine(a, b, ggml_mul, std::multiplies<float>()); }

Tensor slice(Tensor x, int64_t first, int64_t width) {
  x = as_rows(x, "slice()");
  if (first < 0 || width <= 0 || first + width > x.width())
    throw Error("a slice lies outside " + describe(x));
  return x.apply(ggml_view_2d, width, x->ne[1], x->nb[1], first * sizeof(float));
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
