// The steps that all products on our kernels share: preparing inputs, and one group of a matrix's rows.
#pragma once

#include <cstring>

#include "runtime/product.h"

namespace framework {

// The tokens in each tile, when `n_tokens` are spread evenly over as few as can be.
inline int64_t tile_size_for(int64_t n_tokens) {
  return std::min(n_tokens, round_up(ceil_div(n_tokens, ceil_div(n_tokens, kernels::kTileTokens)), 4));
}

// The input in the form that one type of matrix multiplies. A matrix that is not repacked, such as one that
// stays in its file, uses ggml's dot product on the same threads.
struct Operand {
  const Weight* matrix;
  int input;
  size_t offset;  // in a tile, per token

  bool serves(const Projection& other) const;
  size_t bytes_per_token() const;
  void prepare(const float* x, int token, int n_tokens, std::byte* tile) const;
  // The same, from what was prepared as a tile of one.
  void interleave(const std::byte* alone, int token, int n_tokens, std::byte* tile) const;
};

// After its tokens, a tile may hold what rounding took from the inputs of some. These are those tokens.
using Remainders = std::span<const uint8_t>;

struct Multiplier : Projection {
  Operand operand;
  int64_t groups;

  // Memory is fastest as two long streams. So group g is panel g and the panel half a matrix later, unless a
  // gate and its up projection make the two streams together. Then its panels are neighbours.
  bool is_one_stream = false;

  int64_t panel_of(int64_t group, int which) const {
    return is_one_stream ? 2 * group + which : group + which * groups;
  }
  // Where it lies in one packed matrix of the stack.
  const std::byte* panel(int64_t index, int64_t group, int which) const {
    return matrix->data + index * matrix->matrix_bytes() +
           (first_row / kernels::kPanelRows + panel_of(group, which)) * matrix->panel_bytes();
  }

  // sums: [n_inputs][kGroupRows]. The `results` are cache lines to fetch meanwhile.
  void multiply(int64_t index, int64_t group, const std::byte* tile, int n_inputs, float* sums,
                std::span<float* const> results) const;
  // The same for a gate, together with its up projection.
  void multiply_with(const Multiplier& up, int64_t index, int64_t group, const std::byte* tile, int n_inputs,
                     float* sums, float* up_sums, std::span<float* const> results) const;
  // Adds the remainders' sums to their tokens', and applies the scale and the bias.
  void adjust(int64_t index, int64_t group, int n_tokens, float* sums, Remainders remainders) const;

  const float* biases(int64_t index) const {
    return reinterpret_cast<const float*>(bias->data) + index * matrix->height() + first_row;
  }

  // Calls visit(first row, its place among the sums, rows) for each panel of the group that has any.
  void each_panel(int64_t group, auto visit) const {
    for (int which = 0; which < 2; ++which) {
      const int64_t first = panel_of(group, which) * kernels::kPanelRows, left = height - first;
      if (left > 0)
        visit(first, which * kernels::kPanelRows, int(std::min<int64_t>(left, kernels::kPanelRows)));
    }
  }

  void deliver(int64_t group, int n_tokens, const float* sums, float* const* rows) const;
};

// Several matrices, and what becomes of their sums. A tile has each operand in turn, for all its
// tokens.
struct Multipliers {
  struct Place {
    const Multiplier* multiplier;
    int64_t group;
    int64_t column;  // the rows of those before it
  };

  Multipliers(const kernels::Kernels* kernels, const std::vector<Projection>& projections, Combine combine);

  // Of a group, when those of all matrices are counted in turn.
  Place locate(int64_t group) const {
    Place place = {each.data(), group, 0};
    for (; place.group >= place.multiplier->groups; ++place.multiplier) {
      place.group -= place.multiplier->groups;
      place.column += place.multiplier->height;
    }
    return place;
  }

  // The first weights of so many groups.
  Lookahead ahead(int64_t first_group, int64_t count) const;
  // Where all have one input.
  void prepare(const float* x, int token, int n_tokens, std::byte* tile) const;
  // The same, from what was prepared as a tile of one.
  void interleave(const std::byte* alone, int token, int n_tokens, std::byte* tile) const;
  // One group of matrix `index` of the stacks. `rows` has where each token's results for that matrix start.
  void compute(const Place& place, int64_t index, const std::byte* tile, int n_tokens, float* const* rows,
               Remainders remainders = {}) const;

  const kernels::Kernels* kernels;
  bool is_gated;
  std::vector<Multiplier> each;
  std::vector<Operand> operands;
  size_t bytes_per_token = 0;
  int64_t n_groups = 0, height = 0;  // of the results
};

}  // namespace framework
