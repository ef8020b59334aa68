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
  size_t offset;  // in the scratch memory, per token

  bool serves(const Weight& other) const;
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

  // Where a group's first panel lies in a packed matrix. Its second is `groups` panels later.
  const std::byte* panel(int64_t index, int64_t group) const {
    return matrix->data + index * matrix->matrix_bytes() +
           (first_row / kernels::kPanelRows + group) * matrix->panel_bytes();
  }

  // sums: [n_tokens][kGroupRows], for one matrix of the stack. `rows`, unless null, has where each token's
  // results for this matrix start, and their cache lines are fetched meanwhile.
  void multiply(int64_t index, int64_t group, const std::byte* tile, int n_tokens, float* sums,
                float* const* rows, Remainders remainders) const;

  void deliver(int64_t group, int n_tokens, const float* sums, float* const* rows) const;

 private:
  // Group g is panel g and the panel half a matrix later, so a run of groups reads two long streams.
  // Calls visit(first row, its place among the sums, rows) for each that has any.
  void each_panel(int64_t group, auto visit) const {
    for (int panel = 0; panel < 2; ++panel) {
      const int64_t first = (group + panel * groups) * kernels::kPanelRows, left = height - first;
      if (left > 0)
        visit(first, panel * kernels::kPanelRows, int(std::min<int64_t>(left, kernels::kPanelRows)));
    }
  }
};

// Several matrices on one input, and what becomes of their sums. A tile has each operand in turn, for all its
// tokens.
struct Multipliers {
  struct Place {
    const Multiplier* multiplier;
    int64_t group;
    int64_t column;  // the rows of those before it
  };

  Multipliers(const kernels::Kernels* kernels, const std::vector<Projection>& projections,
              Activation activation, Combine combine);

  // Of a group, when those of all matrices are counted in turn.
  Place locate(int64_t group) const {
    Place place = {each.data(), group, 0};
    for (; place.group >= place.multiplier->groups; ++place.multiplier) {
      place.group -= place.multiplier->groups;
      place.column += place.multiplier->height;
    }
    return place;
  }

  void prepare(const float* x, int token, int n_tokens, std::byte* tile) const;
  // The same, from what was prepared as a tile of one.
  void interleave(const std::byte* alone, int token, int n_tokens, std::byte* tile) const;
  // One group of matrix `index` of the stacks. `rows` has where each token's results for that matrix start.
  void compute(const Place& place, int64_t index, const std::byte* tile, int n_tokens, float* const* rows,
               Remainders remainders = {}) const;

  const kernels::Kernels* kernels;
  Activation activation;
  bool is_gated;
  std::vector<Multiplier> each;
  std::vector<Operand> operands;
  size_t bytes_per_token = 0;
  int64_t n_groups = 0, height = 0;  // of the results
};

}  // namespace framework
