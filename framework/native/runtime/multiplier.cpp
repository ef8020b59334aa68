#include "runtime/multiplier.h"

namespace framework {
namespace {

using kernels::kGroupRows, kernels::kPanelRows, kernels::kSlice;

const ggml_type_traits_cpu& traits_of(const Weight& matrix) {
  return *ggml_get_type_traits_cpu(matrix.tensor->type);
}

void add_group(const float* __restrict values, float* __restrict sums) {
  for (int r = 0; r < kGroupRows; ++r) sums[r] += values[r];
}

void multiply_panels(const Weight& like, const std::byte* first, const std::byte* second,
                     const std::byte* tile, int n_inputs, float* sums, std::span<float* const> results) {
  like.product->multiply({first, size_t(second - first), like.blocks(), tile, n_inputs, sums, results.data(),
                          int(results.size())});
}

}  // namespace

bool Operand::serves(const Projection& projection) const {
  const Weight& other = *projection.matrix;
  if (input != projection.input) return false;
  if (matrix->product && other.product) return matrix->product->prepare == other.product->prepare;
  return !matrix->product && !other.product && matrix->tensor->type == other.tensor->type;
}

size_t Operand::bytes_per_token() const {
  if (!matrix->product) return ggml_row_size(traits_of(*matrix).vec_dot_type, matrix->width());
  return ceil_div(matrix->width(), kSlice) * matrix->product->slice_bytes;
}

void Operand::prepare(const float* x, int token, int n_tokens, std::byte* tile) const {
  tile += offset * n_tokens;
  if (const auto* ours = matrix->product) {
    return ours->prepare(x, matrix->width(), tile + token * ours->slice_bytes, n_tokens * ours->slice_bytes);
  }
  ggml_get_type_traits_cpu(traits_of(*matrix).vec_dot_type)
      ->from_float(x, tile + token * bytes_per_token(), matrix->width());
}

void Operand::interleave(const std::byte* alone, int token, int n_tokens, std::byte* tile) const {
  const size_t total = bytes_per_token(), piece = matrix->product ? matrix->product->slice_bytes : total;
  alone += offset, tile += offset * n_tokens + token * piece;
  for (const std::byte* end = alone + total; alone < end; alone += piece, tile += n_tokens * piece) {
    // The smallest slices, of 8-bit inputs, take two moves inline.
    if (piece >= 32 && piece <= 64) {
      std::memcpy(tile, alone, 32), std::memcpy(tile + piece - 32, alone + piece - 32, 32);
    } else {
      std::memcpy(tile, alone, piece);
    }
  }
}

void Multiplier::multiply(int64_t index, int64_t group, const std::byte* tile, int n_inputs, float* sums,
                          std::span<float* const> results) const {
  if (matrix->product)
    return multiply_panels(*matrix, panel(index, group, 0), panel(index, group, 1), tile, n_inputs, sums,
                           results);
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

void Multiplier::multiply_with(const Multiplier& up, int64_t index, int64_t group, const std::byte* tile,
                               int n_inputs, float* sums, float* up_sums,
                               std::span<float* const> results) const {
  // The kernels take the lower address first.
  if (up.panel(0, 0, 0) < panel(0, 0, 0))
    return up.multiply_with(*this, index, group, tile, n_inputs, up_sums, sums, results);
  multiply_panels(*matrix, panel(index, group, 0), up.panel(index, group, 0), tile, n_inputs, sums, results);
  multiply_panels(*matrix, panel(index, group, 1), up.panel(index, group, 1), tile, n_inputs, up_sums, {});
  for (int at = 0; at < n_inputs * kGroupRows; at += kGroupRows)
    std::swap_ranges(up_sums + at, up_sums + at + kPanelRows, sums + at + kPanelRows);
}

void Multiplier::adjust(int64_t index, int64_t group, int n_tokens, float* sums,
                        Remainders remainders) const {
  for (size_t i = 0; i < remainders.size(); ++i)
    add_group(sums + (n_tokens + i) * kGroupRows, sums + remainders[i] * kGroupRows);
  if (scale) {
    const float factor = reinterpret_cast<const float*>(scale->data)[index];
    for (float& sum : std::span(sums, n_tokens * kGroupRows)) sum *= factor;
  }
  if (!bias) return;
  float values[kGroupRows] = {};
  each_panel(group, [&](int64_t first, int at, int n_rows) {
    std::copy_n(biases(index) + first, n_rows, values + at);
  });
  for (int t = 0; t < n_tokens; ++t) add_group(values, sums + t * kGroupRows);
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
                         Combine combine)
    : kernels(kernels), is_gated(combine == Combine::kGated) {
  for (const Projection& projection : projections) {
    auto operand = std::ranges::find_if(operands, [&](auto& known) { return known.serves(projection); });
    if (operand == operands.end()) {
      operand = operands.insert(operand, {projection.matrix, projection.input, bytes_per_token});
      bytes_per_token += round_up(operand->bytes_per_token(), 64);
    }
    each.push_back({projection, *operand, ceil_div(projection.height, kGroupRows)});
    if (!is_gated || each.size() == 1) n_groups += each.back().groups, height += projection.height;
  }
  if (is_gated && each[0].matrix->product && each[0].matrix->product == each[1].matrix->product)
    each[0].is_one_stream = each[1].is_one_stream = true;
}

Lookahead Multipliers::ahead(int64_t first_group, int64_t count) const {
  constexpr size_t kMostBytes = 384 << 10;  // fits any second-level cache, with room for the rest
  const auto [first, group, column] = locate(first_group);
  Lookahead found;
  int n_streams = 0;
  for (const Multiplier& own : std::span(first, 1 + is_gated)) {
    if (!own.matrix->product || !own.matrix->data) break;
    const int own_streams = own.is_one_stream ? 1 : 2;
    for (int which = 0; which < own_streams; ++which) found.streams[n_streams++] = own.panel(0, group, which);
    const size_t bytes = 2 * std::min(count, own.groups - group) * own.matrix->panel_bytes() / own_streams;
    found.bytes = std::min(bytes, kMostBytes / n_streams);
  }
  return found;
}

void Multipliers::prepare(const float* x, int token, int n_tokens, std::byte* tile) const {
  for (const Operand& operand : operands) operand.prepare(x, token, n_tokens, tile);
}

void Multipliers::interleave(const std::byte* alone, int token, int n_tokens, std::byte* tile) const {
  for (const Operand& operand : operands) operand.interleave(alone, token, n_tokens, tile);
}

void Multipliers::compute(const Place& place, int64_t index, const std::byte* tile, int n_tokens,
                          float* const* rows, Remainders remainders) const {
  const Multiplier* own = place.multiplier;
  const int n_inputs = n_tokens + remainders.size();
  alignas(64) float sums[kernels::kTileTokens * kGroupRows], factors[kernels::kTileTokens * kGroupRows];
  float* lines[2 * kernels::kTileTokens];
  size_t n_lines = 0;
  own->each_panel(place.group, [&](int64_t first, int, int) {
    for (int t = 0; t < n_tokens; ++t) lines[n_lines++] = rows[t] + first;
    for (const Multiplier& one : std::span(own, 1 + is_gated)) {
      if (one.bias) __builtin_prefetch(one.biases(index) + first);
    }
  });
  const auto input = [&](int i) { return tile + own[i].operand.offset * n_inputs; };
  if (own->is_one_stream) {
    own->multiply_with(own[1], index, place.group, input(0), n_inputs, sums, factors, {lines, n_lines});
  } else {
    own->multiply(index, place.group, input(0), n_inputs, sums, {lines, n_lines});
    if (is_gated) own[1].multiply(index, place.group, input(1), n_inputs, factors, {});
  }
  own->adjust(index, place.group, n_tokens, sums, remainders);
  if (is_gated) own[1].adjust(index, place.group, n_tokens, factors, remainders);
  if (is_gated || own->activation != Activation::kNone)
    kernels->activate(own->activation, sums, is_gated ? factors : nullptr, n_tokens * kGroupRows);
  own->deliver(place.group, n_tokens, sums, rows);
}

std::vector<Projection> halves_of(const Projection& both) {
  const int64_t half = both.height / 2;
  if (both.height % (2 * kGroupRows) != 0) return {};
  return {{both.matrix, both.bias, both.scale, 0, half}, {both.matrix, both.bias, both.scale, half, half}};
}

}  // namespace framework
