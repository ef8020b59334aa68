// Products with stacks of matrices, on our kernels. A batch's rows are grouped by the matrix that they chose,
// so that each matrix is read from memory once.
#include <cstring>

#include "runtime/multiplier.h"
#include "runtime/routing.h"

namespace framework {
namespace {

using kernels::kGroupRows, kernels::kTileTokens;

// A choice is one of a token's matrices, numbered token * n_choices + which.
struct Tile {
  int matrix;
  int first, count;  // among the sorted choices
};

class StackedOperation {
 public:
  StackedOperation(Resources& resources, const std::vector<Projection>& projections, int n_choices)
      : resources_(&resources), multipliers_(projections), n_choices_(n_choices) {}

  void operator()(const ggml_tensor* out, int64_t first) const {
    const ggml_tensor* x = out->src[0];
    const int64_t width = multipliers_.each[0].matrix->width(), n_tokens = out->ne[1] - first;
    const int n_inputs = x->ne[0] / width;  // of a token: one for all its choices, or one for each
    const auto [choices, tiles] = sort(out->src[1], first, n_tokens);
    Workers& workers = *resources_->workers;

    // Each input is prepared once, and then copied into the tiles that hold more than one.
    const size_t bytes = multipliers_.bytes_per_token, alone_bytes = n_tokens * n_inputs * bytes;
    std::byte* alone = resources_->scratch(alone_bytes + choices.size() * bytes);
    const auto input_of = [&](int choice, const Operand& operand) {
      return alone + (n_inputs > 1 ? choice : choice / n_choices_) * bytes + operand.offset;
    };
    const auto tile_input = [&](const Tile& tile, const Operand& operand) {
      return tile.count == 1 ? input_of(choices[tile.first], operand)
                             : alone + alone_bytes + tile.first * bytes + tile.count * operand.offset;
    };
    workers.run_chunked(0, n_tokens * n_inputs, width, [&](int64_t i) {
      for (const Operand& operand : multipliers_.operands) {
        operand.prepare(row(x, first + i / n_inputs) + i % n_inputs * width, 0, 1,
                        alone + i * bytes + operand.offset);
      }
    });
    workers.run(tiles.size() < choices.size() ? tiles.size() : 0, [&](int64_t i) {
      const Tile& tile = tiles[i];
      for (const Operand& operand : multipliers_.operands) {
        for (int t = 0; tile.count > 1 && t < tile.count; ++t) {
          operand.interleave(input_of(choices[tile.first + t], operand), t, tile.count,
                             tile_input(tile, operand));
        }
      }
    });

    const int64_t n_groups = multipliers_.n_groups;
    workers.run(tiles.size() * n_groups, [&](int64_t task) {
      const Tile& tile = tiles[task / n_groups];
      const auto [multiplier, group, column] = multipliers_.locate(task % n_groups);
      float* rows[kTileTokens];
      for (int t = 0; t < tile.count; ++t) {
        const int choice = choices[tile.first + t];
        rows[t] = row(out, first + choice / n_choices_) + column * n_choices_ +
                  choice % n_choices_ * multiplier->matrix->height();
      }
      const auto row_of = [&](int t) { return rows[t]; };
      alignas(64) float sums[kTileTokens * kGroupRows];
      multiplier->claim(group, tile.count, row_of);
      multiplier->multiply(tile.matrix, group, tile_input(tile, multiplier->operand), tile.count, sums);
      multiplier->deliver(group, tile.count, sums, row_of);
    });
  }

 private:
  // Without `ids`, every token takes all matrices in order.
  std::pair<std::vector<int>, std::vector<Tile>> sort(const ggml_tensor* ids, int64_t first,
                                                      int64_t n_tokens) const {
    const int n_matrices = multipliers_.each[0].matrix->n_matrices();
    std::vector<int> choices(n_tokens * n_choices_), ends(n_matrices + 1);
    const auto each_choice = [&](auto visit) {
      for (int64_t t = 0; t < n_tokens; ++t) {
        for (int i = 0; i < n_choices_; ++i) visit(t * n_choices_ + i, ids ? ids_of(ids, first + t)[i] : i);
      }
    };
    each_choice([&](int, int matrix) {
      if (matrix < 0 || matrix >= n_matrices) throw Error("a router chose an expert that does not exist");
      ++ends[matrix + 1];
    });
    std::vector<Tile> tiles;
    for (int matrix = 0; matrix < n_matrices; ++matrix) {
      const int count = ends[matrix + 1], start = ends[matrix], size = count ? tile_size_for(count) : 0;
      for (int done = 0; done < count; done += size)
        tiles.push_back({matrix, start + done, std::min(size, count - done)});
      ends[matrix + 1] += start;
    }
    each_choice([&](int choice, int matrix) { choices[ends[matrix]++] = choice; });
    return {std::move(choices), std::move(tiles)};
  }

  Resources* resources_;
  Multipliers multipliers_;
  int n_choices_;
};

}  // namespace

Tensor stacked_product(const std::vector<Projection>& projections, Tensor x, Tensor ids) {
  const int n_choices = ids ? ids.width() : projections[0].matrix->n_matrices();
  int64_t height = 0;
  for (const Projection& projection : projections) height += projection.matrix->height();
  return x.builder().custom({x, ids}, height * n_choices, x->ne[1], Reach::kSameToken,
                            StackedOperation(x.builder().resources, projections, n_choices));
}

}  // namespace framework
