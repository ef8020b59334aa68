#include "runtime/multiplier.h"

namespace framework {
namespace {

using kernels::kGroupRows, kernels::kSlice;

const ggml_type_traits_cpu& traits_of(const Weight& matrix) {
  return *ggml_get_type_traits_cpu(matrix.tensor->type);
}

}  // namespace

bool Operand::serves(const Weight& other) const {
  if (matrix->product && other.product) return matrix->product->prepare == other.product->prepare;
  return !matrix->product && !other.product && matrix->tensor->type == other.tensor->type;
}

size_t Operand::bytes_per_token() const {
  if (!matrix->product) return ggml_row_size(traits_of(*matrix).vec_dot_type, matrix->width());
  return ceil_div(matrix->width(), kSlice) * matrix->product->slice_bytes;
}

void Operand::prepare(const float* x, int token, int n_tokens, std::byte* tile) const {
  if (const auto* ours = matrix->product) {
    return ours->prepare(x, matrix->width(), tile + token * ours->slice_bytes, n_tokens * ours->slice_bytes);
  }
  ggml_get_type_traits_cpu(traits_of(*matrix).vec_dot_type)
      ->from_float(x, tile + token * bytes_per_token(), matrix->width());
}

void Operand::interleave(const std::byte* alone, int token, int n_tokens, std::byte* tile) const {
  const size_t total = bytes_per_token(), piece = matrix->product ? matrix->product->slice_bytes : total;
  tile += token * piece;
  for (const std::byte* end = alone + total; alone < end; alone += piece, tile += n_tokens * piece) {
    std::memcpy(tile, alone, piece);
  }
}

void Multiplier::multiply(int64_t index, int64_t group, const std::byte* tile, int n_tokens,
                          float* sums) const {
  const std::byte* data = matrix->data + index * matrix->matrix_bytes();
  const float* values =
      bias ? reinterpret_cast<const float*>(bias->data) + index * matrix->height() : nullptr;
  if (bias) each_panel(group, [&](int64_t first, int, int) { __builtin_prefetch(values + first); });
  if (matrix->product) {
    const size_t panel = matrix->panel_bytes();
    matrix->product->multiply(data + group * panel, groups * panel, matrix->blocks(), tile, n_tokens, sums);
  } else {
    const ggml_vec_dot_t dot = traits_of(*matrix).vec_dot;
    const size_t stride = operand.bytes_per_token();
    std::fill_n(sums, n_tokens * kGroupRows, 0.f);
    each_panel(group, [&](int64_t first, int at, int n_rows) {
      for (int t = 0; t < n_tokens; ++t) {
        for (int r = 0; r < n_rows; ++r) {
          dot(matrix->width(), sums + t * kGroupRows + at + r, 0, data + (first + r) * matrix->row_bytes(), 0,
              tile + t * stride, 0, 1);
        }
      }
    });
  }
  if (scale) {
    const float factor = reinterpret_cast<const float*>(scale->data)[index];
    for (float& sum : std::span(sums, n_tokens * kGroupRows)) sum *= factor;
  }
  if (!bias) return;
  each_panel(group, [&](int64_t first, int at, int n_rows) {
    for (int t = 0; t < n_tokens; ++t) {
      for (int r = 0; r < n_rows; ++r) sums[t * kGroupRows + at + r] += values[first + r];
    }
  });
}

Multipliers::Multipliers(const std::vector<Projection>& projections) {
  for (const Projection& projection : projections) {
    auto operand =
        std::ranges::find_if(operands, [&](auto& known) { return known.serves(*projection.matrix); });
    if (operand == operands.end()) {
      operand = operands.insert(operand, {projection.matrix, bytes_per_token});
      bytes_per_token += round_up(operand->bytes_per_token(), 64);
    }
    each.push_back({projection, *operand, projection.matrix->groups()});
    n_groups += each.back().groups;
  }
}

}  // namespace framework
