#include "runtime/elementwise.h"

namespace framework {
namespace {

// Each run of `size` channels on its own. A weight is as wide as one run, or as all of them.
Tensor normalise(Tensor x, int64_t size, float epsilon, bool centre, const Weight* scale,
                 const Weight* shift) {
  Builder& builder = x.builder();
  const int64_t width = x.width();
  if (size <= 0 || width % size != 0 || !(epsilon >= 0))
    throw Error("cannot normalise " + describe(x) + " in runs of " + std::to_string(size) +
                ", with this epsilon");
  const Tensor weight = scale ? builder.wrap(*scale) : Tensor(),
               bias = shift ? builder.wrap(*shift) : Tensor();
  const bool is_wide = weight && ggml_nelements(weight) == width;
  const Device device = scale ? scale->device : builder.placement.of(x);
  if (builder.uses_ggml_form(device)) {
    // A view would be copied between devices a second time, beside x itself.
    Tensor y = size < width ? split_heads(x, width / size) : x;
    y = builder.on(device, y.apply(centre ? ggml_norm : ggml_rms_norm, epsilon));
    const auto like_y = [&](Tensor values) {
      return is_wide && size < width ? values.apply(ggml_reshape_2d, size, width / size) : values;
    };
    if (weight) y = y.apply(ggml_mul, like_y(weight));
    if (bias) y = y.apply(ggml_add, like_y(bias));
    return size < width ? y.apply(ggml_reshape_2d, width, x->ne[1]) : y;
  }
  const kernels::Kernels* kernels = builder.resources.kernels;
  return map_tokens({x}, width, [=](const ggml_tensor* out, int64_t token) {
    const auto values = [](Tensor vector) { return vector ? row(vector, 0) : nullptr; };
    kernels->normalise({width, size, values(weight), values(bias), is_wide, centre, epsilon},
                       row(out->src[0], token), row(out, token));
  });
}

// A `size` of 0 is the weight's.
Tensor normalise(const Weights& norm, Tensor x, int64_t size, float epsilon, bool centre) {
  x = as_rows(x, norm.name());
  Builder& builder = x.builder();
  builder.watch(norm.name(), x);
  const Weight& scale = builder.resources.weights.use((norm / "weight").name(), kFloats);
  const Weight* shift = builder.bias_of(norm, scale.device);
  const int64_t count = ggml_nelements(scale.tensor);
  if ((size ? x.width() != count : x.width() % count != 0 || count != scale.width()) ||
      (shift && !ggml_are_same_shape(scale.tensor, shift->tensor))) {
    throw Error(norm.name() + " is " + describe(scale.tensor) + ", but its input has " +
                std::to_string(x.width()) + " channels");
  }
  if (!(epsilon >= 0)) throw Error(norm.name() + " has a negative epsilon");
  return normalise(x, size ? size : scale.width(), epsilon, centre, &scale, shift);
}

}  // namespace

Tensor rms_norm(const Weights& norm, Tensor x, float epsilon) {
  return normalise(norm, x, 0, epsilon, false);
}

Tensor layer_norm(const Weights& norm, Tensor x, float epsilon) {
  return normalise(norm, x, 0, epsilon, true);
}

Tensor rms_norm(const Weights& norm, Tensor x, int64_t size, float epsilon) {
  return normalise(norm, x, size, epsilon, false);
}

Tensor rms_norm(Tensor x, int64_t size, float epsilon) {
  return normalise(as_rows(x, "rms_norm()"), size, epsilon, false, nullptr, nullptr);
}

}  // namespace framework
