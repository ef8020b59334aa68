#include "runtime/multiplier.h"

namespace framework {
namespace {

using kernels::kGroupRows, kernels::kSlice;

const ggml_type_traits_cpu& traits_of(const Weight& matrix) {
  return *ggml_get_type_traits_cpu(matrix.tensor->type);
}

void add_group(const float* __restrict values, float* __restrict sums) {
  for (int r = 0; r < kGroupRows; ++r) sums[r] += values[r];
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
    // The smallest slices, of 8-bit inputs, take two moves inline.
    if (piece >= 32 && piece <= 64) {
      std::memcpy(tile, alone, 32), std::memcpy(tile + piece - 32, alone + piece - 32, 32);
    } else {
      std::memcpy(tile, alone, piece);
    }
  }
}

void Multiplier::multiply(int64_t index, int64_t group, const std::byte* tile, int n_tokens, float* sums,
                          float* const* rows, Remainders remainders) const {
  const int n_inputs = n_tokens + remainders.size();
  const float* values =
      bias ? reinterpret_cast<const float*>(bias->data) + index * matrix->height() + first_row : nullptr;
  if (bias) each_panel(group, [&](int64_t first, int, int) { __builtin_prefetch(values + first); });
  if (matrix->product) {
    float* results[2 * kernels::kTileTokens];
    int n_results = 0;
    each_panel(group, [&](int64_t first, int, int) {
      for (int t = 0; rows && t < n_tokens; ++t) results[n_results++] = rows[t] + first;
    });
    matrix->product->multiply({panel(index, group), groups * matrix->panel_bytes(), matrix->blocks(), tile,
                               n_inputs, sums, results, n_results});
  } else {
    const std::byte* data = matrix->data + index * matrix->matrix_bytes() + first_row * matrix->row_bytes();
    const ggml_vec_dot_t dot = traits_of(*matrix).vec_dot;
    const size_t stride = operand.bytes_per_token();
    std::fill_n(sums, n_inputs * kGroupRows, 0.f);
    each_panel(group, [&](int64_t first, int at, int n_rows) {
      for (int t = 0; t < n_inputs; ++t) {
        for (int r = 0; r < n_rows; ++r) {
          dot(matrix->width(), sums + t * kGroupRows + at + r, 0, data + (first + r) * matrix->row_bytes(), 0,
              tile + t * stride, 0, 1);
        }
      }
    });
  }
  for (size_t i = 0; i < remainders.size(); ++i)
    add_group(sums + (n_tokens + i) * kGroupRows, sums + remainders[i] * kGroupRows);
  if (scale) {
    const float factor = reinterpret_cast<const float*>(scale->data)[index];
    for (float& sum : std::span(sums, n_tokens * kGroupRows)) sum *= factor;
  }
  if (!bias) return;
  float biases[kGroupRows] = {};
  each_panel(group,
             [&](int64_t first, int at, int n_rows) { std::copy_n(values + first, n_rows, biases + at); });
  for (int t = 0; t < n_tokens; ++t) add_group(biases, sums + t * kGroupRows);
}

void Multiplier::deliver(int64_t group, int n_tokens, const float* sums, float* const* rows) const {
  each_panel(group, [&](int64_t first, int at, int n_rows) {
    for (int t = 0; t < n_tokens; ++t) {
      const float* from = sums + t * kGroupRows + at;
      // A constant size is copied inline.
      n_rows == kernels::kPanelRows ? std::memcpy(rows[t] + first, from, kernels::kPanelRows * sizeof(float))
                                    : std::memcpy(rows[t] + first, from, n_rows * sizeof(float));
    }
  });
}

Multipliers::Multipliers(const kernels::Kernels* kernels, const std::vector<Projection>& projections,
                         Activation activation, Combine combine)
    : kernels(kernels), activation(activation), is_gated(combine == Combine::kGated) {
  for (const Projection& projection : projections) {
    auto operand =
        std::ranges::find_if(operands, [&](auto& known) { return known.serves(*projection.matrix); });
    if (operand == operands.end()) {
      operand = operands.insert(operand, {projection.matrix, bytes_per_token});
      bytes_per_token += round_up(operand->bytes_per_token(), 64);
    }
    each.push_back({projection, *operand, ceil_div(projection.height, kGroupRows)});
    if (!is_gated || each.size() == 1) n_groups += each.back().groups, height += projection.height;
  }
}

void Multipliers::prepare(const float* x, int token, int n_tokens, std::byte* tile) const {
  for (const Operand& operand : operands)
    operand.prepare(x, token, n_tokens, tile + operand.offset * n_tokens);
}

void Multipliers::interleave(const std::byte* alone, int token, int n_tokens, std::byte* tile) const {
  for (const Operand& operand : operands)
    operand.interleave(alone + operand.offset, token, n_tokens, tile + operand.offset * n_tokens);
}

void Multipliers::compute(const Place& place, int64_t index, const std::byte* tile, int n_tokens,
                          float* const* rows, Remainders remainders) const {
  const Multiplier* own = place.multiplier;
  const int n_inputs = n_tokens + remainders.size();
  alignas(64) float sums[kernels::kTileTokens * kGroupRows], factors[kernels::kTileTokens * kGroupRows];
  own->multiply(index, place.group, tile + own->operand.offset * n_inputs, n_tokens, sums, rows, remainders);
  if (is_gated)
    own[1].multiply(index, place.group, tile + own[1].operand.offset * n_inputs, n_tokens, factors, nullptr,
                    remainders);
  if (is_gated || activation != Activation::kNone)
    kernels->activate(activation, sums, is_gated ? factors : nullptr, n_tokens * kGroupRows);
  own->deliver(place.group, n_tokens, sums, rows);
}

std::vector<Projection> halves_of(const Projection& both) {
  const int64_t half = both.height / 2;
  if (both.height % (2 * kGroupRows) != 0) return {};
  return {{both.matrix, both.bias, both.scale, 0, half}, {both.matrix, both.bias, both.scale, half, half}};
}

}  // namespace framework
