#include "runtime/exact_ends.h"

namespace framework {
namespace {

using kernels::kTileTokens;

class ProductOperation {
 public:
  ProductOperation(Resources& resources, const std::vector<Projection>& projections, Combine combine)
      : resources_(&resources), multipliers_(resources.kernels, projections, combine) {}

  int64_t width() const { return multipliers_.height; }

  void operator()(const ggml_tensor* out, int64_t first) const {
    if (wants_exact_ends(resources_->batch, multipliers_, out))
      return multiply_with_exact_ends(*resources_, multipliers_, out);
    const int64_t n_tokens = out->ne[1] - first, tile_size = tile_size_for(n_tokens);
    const int64_t n_tiles = ceil_div(n_tokens, tile_size);
    std::byte* scratch = resources_->scratch(n_tiles * tile_size * multipliers_.bytes_per_token);
    const auto count = [&](int64_t tile) { return std::min(tile_size, n_tokens - tile * tile_size); };
    const auto input = [&](int64_t tile) {
      return scratch + tile * tile_size * multipliers_.bytes_per_token;
    };

    resources_->workers->run_chunked(0, n_tokens, out->src[0]->ne[0], [&](int64_t t) {
      const auto [tile, token] = std::div(t, tile_size);
      for (const Operand& operand : multipliers_.operands)
        operand.prepare(row(out->src[operand.input], first + t), token, count(tile), input(tile));
    });
    resources_->workers->run(n_tiles * multipliers_.n_groups, [&](int64_t task) {
      const auto [tile, group] = std::div(task, multipliers_.n_groups);
      const auto place = multipliers_.locate(group);
      float* rows[kTileTokens];
      for (int t = 0; t < count(tile); ++t) rows[t] = row(out, first + tile * tile_size + t) + place.column;
      multipliers_.compute(place, 0, input(tile), count(tile), rows);
    });
  }

  // The weights that each thread reads first, when there is one tile of tokens.
  std::vector<Lookahead> starts() const {
    const int64_t n_groups = multipliers_.n_groups,
                  n_threads = std::min<int64_t>(resources_->n_threads, n_groups);
    std::vector<Lookahead> found;
    for (int64_t thread = 0; thread < n_threads; ++thread) {
      found.push_back(multipliers_.ahead(n_groups * thread / n_threads, n_groups / n_threads));
    }
    return found;
  }

 private:
  Resources* resources_;
  Multipliers multipliers_;
};

}  // namespace

Tensor product(const std::vector<Projection>& projections, const std::vector<Tensor>& inputs,
               Combine combine) {
  const Tensor x = inputs[0];
  Builder& builder = x.builder();
  const ProductOperation operation(builder.resources, projections, combine);
  return builder.custom(inputs, operation.width(), x->ne[1], Reach::kSameToken, operation,
                        x->ne[1] <= kTileTokens ? operation.starts() : std::vector<Lookahead>());
}

}  // namespace framework
