// Embeddings, linear layers and feed-forward blocks.
//
// An adapter stays apart from its base, so a quantised base is never rounded again. The loader joins all
// adapters of a layer into one pair, lora_a [in, rank] and lora_b [rank, out], with the strengths folded in.
// An embedding has lora_rows [rank, n_vocab] in place of lora_a.
#include "framework/precision.h"
#include "runtime/elementwise.h"
#include "runtime/offload.h"
#include "runtime/product.h"
#include "runtime/rounding.h"

namespace framework {
namespace {

const Weight& matrix_of(const Weights& layer, std::string_view child, Use use) {
  const std::string name = (layer / child).name();
  const Weight& weight = use_matrix(layer / child, use);
  if (!ggml_is_matrix(weight.tensor))
    throw Error(name + " is " + describe(weight.tensor) + ", expected a matrix");
  return weight;
}

Projection project(const Weights& layer, Tensor x, std::string_view child = "weight") {
  const Projection projection = projection_of(layer, child, kMatrix);
  if (projection.matrix->width() != x.width()) {
    throw Error((layer / child).name() + " is " + describe(projection.matrix->tensor) +
                ", but its input has " + std::to_string(x.width()) + " channels");
  }
  return projection;
}

Tensor multiply(Projection projection, Tensor x, Activation activation = Activation::kNone) {
  projection.activation = activation;
  if (!x.builder().uses_ggml_form(projection.matrix->device)) return product({projection}, {x});
  if (const Device device = x.builder().offloads_to) x = brought_to(device, x);
  // ggml's repacked kernels read four rows as one run of memory, which a slice is not.
  x = contiguous(x);
  const bool twice = needs_remainders(x.builder(), *projection.matrix);
  const int64_t n_tokens = x->ne[1];
  const bool singly = n_tokens > 1 && goes_token_by_token(x.builder(), *projection.matrix);
  if (singly) x = x.apply(ggml_reshape_3d, x.width(), 1, n_tokens);
  Tensor y = x.builder().wrap(*projection.matrix).apply(ggml_mul_mat, twice ? with_remainders(x) : x);
  if (singly) y = y.apply(ggml_reshape_2d, y.width(), n_tokens);
  if (twice) y = adding_remainders(y, y.width());
  if (projection.scale) y = y.apply(ggml_mul, projection.scale->tensor);
  return ggml_activation(projection.bias ? y.apply(ggml_add, projection.bias->tensor) : y, activation);
}

// ggml rounds a row of NaN to zeros for a K-quant, so the first result is given zero times the input's sum.
Tensor keeping_nan(const Weight& matrix, Tensor x, Tensor y) {
  if (matrix.device || !x.builder().uses_ggml_form(matrix.device) ||
      ggml_get_type_traits_cpu(matrix.tensor->type)->vec_dot_type != GGML_TYPE_Q8_K) {
    return y;
  }
  return y.apply(ggml_acc_inplace, x.apply(ggml_sum_rows).apply(ggml_scale, 0.f), y->nb[1], y->nb[2],
                 y->nb[3], 0);
}

Tensor add_adapter(const Weights& layer, Tensor y, Tensor reduced) {
  return y + multiply(project(layer, reduced, "lora_b"), reduced);
}

Tensor adapted(const Weights& layer, Tensor x, Tensor y) {
  return layer.has("lora_a") ? add_adapter(layer, y, multiply(project(layer, x, "lora_a"), x)) : y;
}

bool can_fuse(std::span<const Weights> layers) {
  return !layers.empty() && std::ranges::none_of(layers, [](const Weights& layer) {
    return layer.has("lora_a") || layer.builder().uses_ggml_form(matrix_of(layer, "weight", kMatrix).device);
  });
}

Tensor gather(const Weight& table, Tensor ids) {
  Builder& builder = ids.builder();
  Resources& resources = builder.resources;
  if (ids->type != GGML_TYPE_I32 || !ggml_is_vector(ids)) throw Error("embed() takes a vector of I32 ids");
  if (ids == builder.tokens()) resources.token_limit = std::min(resources.token_limit, table.rows());
  if (ids == builder.positions()) resources.position_limit = std::min(resources.position_limit, table.rows());
  if (builder.is_segments(ids)) resources.segment_limit = std::min(resources.segment_limit, table.rows());
  if (builder.uses_ggml_form(table.device)) return builder.wrap(table).apply(ggml_get_rows, ids);
  return map_tokens({ids}, table.width(), [&table](const ggml_tensor* out, int64_t token) {
    const int32_t id = static_cast<const int32_t*>(out->src[0]->data)[token];
    if (id < 0 || id >= table.rows())
      throw Error("row " + std::to_string(id) + " is outside an embedding table");
    table.read_row(id, row(out, token));
  });
}

}  // namespace

Projection projection_of(const Weights& layer, std::string_view child, Use use) {
  Builder& builder = layer.builder();
  const Weight& matrix = use == kStack ? use_matrix(layer / child, use) : matrix_of(layer, child, use);
  if (matrix.tensor->ne[3] != 1) throw Error((layer / child).name() + " has four dimensions");
  if (child != "weight") return {&matrix, nullptr, nullptr};
  const Weight* bias = builder.bias_of(layer, matrix.device);
  if (bias && (bias->width() != matrix.height() || bias->rows() != matrix.n_matrices() ||
               !ggml_is_matrix(bias->tensor))) {
    throw Error(layer.name() + ".bias is " + describe(bias->tensor) + ", which does not fit " +
                describe(matrix.tensor));
  }
  // A scale of another size, such as one for each input, is the model's to apply.
  const Weight* scale = layer.has("scale") ? &builder.floats_for(matrix.device, layer / "scale") : nullptr;
  return {&matrix, bias, scale && ggml_nelements(scale->tensor) == matrix.n_matrices() ? scale : nullptr};
}

void add_up_in_f32(const Weights& layer) {
  layer.builder().placement.add_up_in_f32((layer / "weight").name());
}

Tensor embed(const Weights& table, Tensor ids) {
  const Tensor x = gather(matrix_of(table, "weight", kTable), ids);
  // Now, so that a second table on the CPU does not cut a device's part of the graph in two.
  ggml_build_forward_expand(x.builder().graph(), x);
  return table.has("lora_rows") ? add_adapter(table, x, gather(matrix_of(table, "lora_rows", kTable), ids))
                                : x;
}

Tensor linear(const Weights& layer, Tensor x, Activation activation) {
  x = as_rows(x, layer.name());
  const Offload offload(layer, kMatrix, x);
  if (!layer.has("lora_a")) return offload.back(multiply(project(layer, x), x, activation));
  return offload.back(activate(adapted(layer, x, multiply(project(layer, x), x)), activation));
}

std::vector<Tensor> linear_each(std::span<const Weights> layers, Tensor x) {
  x = as_rows(x, "linear()");
  std::vector<Linear> each;
  for (const Weights& layer : layers) each.push_back({layer, x});
  return linear_each(each);
}

std::vector<Tensor> linear_each(const std::vector<Linear>& each) {
  std::vector<Weights> layers;
  std::vector<Tensor> inputs, results;
  std::vector<Projection> projections;
  for (const auto& [layer, given, activation] : each) {
    const Tensor x = as_rows(given, layer.name());
    if (x->ne[1] != each[0].x->ne[1]) throw Error("the inputs of linear_each() must have as many rows");
    Projection& projection = projections.emplace_back(project(layers.emplace_back(layer), x));
    projection.activation = activation;
    projection.input = std::ranges::find(inputs, x) - inputs.begin();
    if (projection.input == int(inputs.size())) inputs.push_back(x);
  }
  const auto is_offloaded = [](const Linear& one) { return Offload(one.layer, kMatrix, one.x).device(); };
  if (!can_fuse(layers) || inputs.size() >= GGML_MAX_SRC || std::ranges::any_of(each, is_offloaded)) {
    for (const auto& [layer, x, activation] : each) results.push_back(linear(layer, x, activation));
    return results;
  }
  const Tensor all = product(projections, inputs);
  for (int64_t first = 0; const Projection& projection : projections) {
    results.push_back(slice(all, first, projection.matrix->rows()));
    first += projection.matrix->rows();
  }
  return results;
}

Tensor feed_forward(const Weights& block, Tensor x, Activation activation) {
  const Offload offload(block / "ffn_up", kMatrix, x);
  return offload.back(linear(block / "ffn_down", linear(block / "ffn_up", x, activation)));
}

Tensor gated_linear(const Weights& gate, const Weights& up, Tensor x, Activation activation) {
  x = as_rows(x, up.name());
  const Offload offload(up, kMatrix, x);
  const Weights layers[] = {gate, up};
  Projection first = project(gate, x), second = project(up, x);
  first.activation = activation;
  if (first.matrix->rows() != second.matrix->rows())
    throw Error(gate.name() + " and " + up.name() + " differ in shape");
  return can_fuse(layers) ? product({first, second}, {x}, Combine::kGated)
                          : offload.back(gated(linear(gate, x), linear(up, x), activation));
}

Tensor gated_feed_forward(const Weights& block, Tensor x, Activation activation) {
  const Offload offload(block / "ffn_up", kMatrix, x);
  return offload.back(
      linear(block / "ffn_down", gated_linear(block / "ffn_gate", block / "ffn_up", x, activation)));
}

Tensor logits(const Weights& model, Tensor hidden) {
  Builder& builder = hidden.builder();
  const Tensor x = builder.select_outputs(as_rows(hidden, "logits()"));
  const Weights output = model / "output";
  Projection projection = project(output.has() ? output : model / "token_embd", x);
  builder.output_matrix = projection.matrix;
  projection.matrix = &builder.shortened(*projection.matrix);
  projection.height = projection.matrix->height();
  const Tensor bare = multiply(projection, x);
  builder.bare_logits = bare;
  const Tensor y = adapted(output, x, keeping_nan(*projection.matrix, x, bare));
  return !output.has() && output.has("bias") ? y + output.floats("bias") : y;
}

}  // namespace framework
