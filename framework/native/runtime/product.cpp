#include "runtime/multiplier.h"

namespace framework {
namespace {

using kernels::kGroupRows, kernels::kTileTokens;

constexpr size_t kLookaheadBytes = 384 << 10;  // fits any second-level cache, with room for the rest

class ProductOperation {
 public:
  ProductOperation(Resources& resources, const std::vector<Projection>& projections, Activation activation,
                   Combine combine)
      : resources_(&resources),
        multipliers_(projections),
        activation_(activation),
        gated_(combine == Combine::kGated),
        groups_(gated_ ? multipliers_.each[0].groups : multipliers_.n_groups) {
    for (const Projection& projection : projections) width_ += projection.matrix->height();
    if (gated_) width_ /= 2;
  }

  int64_t width() const { return width_; }

  void operator()(const ggml_tensor* out, int64_t first) const {
    const int64_t n_tokens = out->ne[1] - first, tile_size = tile_size_for(n_tokens);
    const int64_t n_tiles = ceil_div(n_tokens, tile_size);
    std::byte* scratch = resources_->scratch(n_tiles * tile_size * multipliers_.bytes_per_token);
    const auto count = [&](int64_t tile) { return std::min(tile_size, n_tokens - tile * tile_size); };
    const auto input = [&](const Operand& operand, int64_t tile) {
      return scratch + (tile * multipliers_.bytes_per_token + operand.offset) * tile_size;
    };

    const ggml_tensor* x = out->src[0];
    resources_->workers->run_chunked(0, n_tokens, x->ne[0], [&](int64_t t) {
      for (const Operand& operand : multipliers_.operands) {
        operand.prepare(row(x, first + t), t % tile_size, count(t / tile_size),
                        input(operand, t / tile_size));
      }
    });
    resources_->workers->run(n_tiles * groups_, [&](int64_t task) {
      const int64_t tile = task / groups_, n = count(tile);
      const auto [own, group, column] = multipliers_.locate(task % groups_);
      const auto row_of = [start = row(out, first + tile * tile_size) + column, width = width_](int t) {
        return start + t * width;
      };
      own->claim(group, n, row_of);

      alignas(64) float sums[kTileTokens * kGroupRows], factors[kTileTokens * kGroupRows];
      own->multiply(0, group, input(own->operand, tile), n, sums);
      if (gated_) own[1].multiply(0, group, input(own[1].operand, tile), n, factors);
      if (gated_ || activation_ != Activation::kNone) {
        resources_->kernels->activate(activation_, sums, gated_ ? factors : nullptr, n * kGroupRows);
      }
      own->deliver(group, n, sums, row_of);
    });
  }

  // The weights that each thread reads first, when there is one tile of tokens.
  std::vector<Lookahead> starts() const {
    const int64_t n_threads = std::min<int64_t>(resources_->n_threads, groups_);
    std::vector<Lookahead> found;
    for (int64_t thread = 0; thread < n_threads; ++thread) {
      const auto [first, group, column] = multipliers_.locate(groups_ * thread / n_threads);
      Lookahead& ahead = found.emplace_back();
      for (int i = 0; i <= gated_ && first[i].matrix->product && first[i].matrix->data; ++i) {
        const Weight& matrix = *first[i].matrix;
        ahead.streams[2 * i] = matrix.data + group * matrix.panel_bytes();
        ahead.streams[2 * i + 1] = matrix.data + (group + matrix.groups()) * matrix.panel_bytes();
        const size_t share = std::min(groups_ / n_threads, matrix.groups() - group) * matrix.panel_bytes();
        ahead.bytes = std::min(share, kLookaheadBytes / (gated_ ? 4 : 2));
      }
    }
    return found;
  }

 private:
  Resources* resources_;
  Multipliers multipliers_;
  Activation activation_;
  bool gated_;
  int64_t groups_, width_ = 0;
};

}  // namespace

Tensor product(std::vector<Projection> projections, Tensor x, Activation activation, Combine combine) {
  Builder& builder = x.builder();
  const ProductOperation operation(builder.resources, projections, activation, combine);
  return builder.custom({x}, operation.width(), x->ne[1], Reach::kSameToken, operation,
                        x->ne[1] <= kTileTokens ? operation.starts() : std::vector<Lookahead>());
}

}  // namespace framework
