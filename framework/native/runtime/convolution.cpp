// Causal convolution. Its state is the last inputs, [token][channel].
#include "framework/recurrent.h"
#include "runtime/elementwise.h"

namespace framework {
namespace {

using kernels::kBandChannels;

Recurrence::Kernel with_kernels(const kernels::Kernels* kernels, Activation activation) {
  return [=](const ggml_tensor* out, Parameters parameters, const Run& run) {
    const ggml_tensor *x = out->src[0], *weight = parameters[0],
                      *bias = parameters.size() > 1 ? parameters[1] : nullptr;
    const int64_t width = out->ne[0], first = int64_t(run.part) * kBandChannels;
    kernels->convolve({.n_taps = int(weight->ne[0]),
                       .width = int(std::min<int64_t>(kBandChannels, width - first)),
                       .count = run.count,
                       .weight = row(weight, first),
                       .bias = bias ? row(bias, 0) + first : nullptr,
                       .activation = activation,
                       .x = row(x, run.first) + first,
                       .x_stride = int64_t(x->nb[1] / sizeof(float)),
                       .before = run.before + first,
                       .after = run.after + first,
                       .state_stride = width,
                       .out = row(out, run.first) + first,
                       .out_stride = width});
  };
}

std::array<Tensor, 2> with_ggml(const std::vector<Tensor>& operands, Tensor states, Activation activation) {
  const Tensor x = operands[0], weight = operands[1];
  const int64_t n_kept = weight.width() - 1;
  const Tensor inputs = states.apply(ggml_reshape_3d, x.width(), n_kept, x->ne[2]).apply(ggml_concat, x, 1);
  Tensor y = inputs.apply(ggml_transpose).apply(ggml_cont).apply(ggml_ssm_conv, weight);
  if (operands.size() > 2) y = y.apply(ggml_add, operands[2]);
  return {ggml_activation(y, activation),
          inputs.apply(ggml_view_3d, x.width(), n_kept, x->ne[2], inputs->nb[1], inputs->nb[2],
                       x->ne[1] * inputs->nb[1])};
}

}  // namespace

Tensor causal_convolution(const Weights& layer, Tensor x, Activation activation) {
  x = as_rows(x, layer.name());
  Resources& resources = x.builder().resources;
  const ggml_tensor* weight = resources.weights.use((layer / "weight").name(), kFloats).tensor;
  if (!ggml_is_matrix(weight) || weight->ne[1] != x.width() || weight->ne[0] < 2 ||
      weight->ne[0] > kernels::kMaxTaps) {
    throw Error(layer.name() + " is " + describe(weight) + ", expected 2 to " +
                std::to_string(kernels::kMaxTaps) + " taps for each of " + std::to_string(x.width()) +
                " channels");
  }
  std::vector<Weights> parameters = {layer / "weight"};
  if (layer.has("bias")) parameters.push_back(vector_of(layer / "bias", x.width()));
  return scan({x}, parameters,
              {.width = x.width(),
               .state_size = (weight->ne[0] - 1) * x.width(),
               .parts = int(ceil_div(x.width(), kBandChannels)),
               .kernel = with_kernels(resources.kernels, activation),
               .stock = [=](const auto& operands, Tensor states) {
                 return with_ggml(operands, states, activation);
               }});
}

}  // namespace framework
