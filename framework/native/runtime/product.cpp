#include "runtime/product.h"

#include <cstring>

namespace framework {
namespace {

using kernels::kGroupRows, kernels::kPanelRows, kernels::kSlice, kernels::kTileTokens;

constexpr size_t kLookaheadBytes = 384 << 10;  // fits any second-level cache, with room for the rest

// Takes a cache line from whichever core last read it, long before it is written.
void claim_line(const float* address) {
#ifdef __x86_64__
  asm volatile("prefetchw %a0" : : "p"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

// Group g is panel g and the panel half a matrix later, so a run of groups reads two long streams.
int64_t first_row(const Weight& matrix, int64_t group, int panel) {
  return (group + panel * matrix.groups()) * kPanelRows;
}

int rows_in_panel(const Weight& matrix, int64_t first) {
  return std::clamp<int64_t>(matrix.rows() - first, 0, kPanelRows);
}

// The input in the form that one type of matrix multiplies. A type without a kernel of ours uses ggml's
// dot product, on the same threads.
struct Operand {
  const Weight* matrix;
  size_t offset;  // in the scratch memory, per token

  ggml_type dot_type() const { return ggml_get_type_traits_cpu(matrix->tensor->type)->vec_dot_type; }

  bool serves(const Weight& other) const {
    if (matrix->product && other.product) return matrix->product->prepare == other.product->prepare;
    return !matrix->product && !other.product && matrix->tensor->type == other.tensor->type;
  }

  size_t bytes_per_token() const {
    if (!matrix->product) return ggml_row_size(dot_type(), matrix->width());
    return ceil_div(matrix->width(), kSlice) * matrix->product->slice_bytes;
  }

  void prepare(const float* x, int token, int n_tokens, std::byte* tile) const {
    if (const auto* ours = matrix->product) {
      return ours->prepare(x, matrix->width(), tile + token * ours->slice_bytes,
                           n_tokens * ours->slice_bytes);
    }
    std::byte* blocks = tile + token * bytes_per_token();
    ggml_get_type_traits_cpu(dot_type())->from_float(x, blocks, matrix->width());
    // ggml rounds NaN away. Every block starts with its scale, and these bits are NaN as F16 and as F32.
    int has_nan = 0;
    for (int64_t i = 0, width = matrix->width(); i < width; ++i) has_nan |= x[i] != x[i];
    if (has_nan) std::memset(blocks, 0xff, std::min(sizeof(float), bytes_per_token()));
  }
};

struct Step : Projection {
  Operand operand;
  int64_t groups;

  // sums: [n_tokens][kGroupRows]
  void multiply(int64_t group, const std::byte* tile, int n_tokens, float* sums) const {
    if (matrix->product) {
      const size_t panel = matrix->panel_bytes();
      matrix->product->multiply(matrix->data + group * panel, groups * panel, matrix->blocks(), tile,
                                n_tokens, sums);
    } else {
      multiply_with_ggml(group, tile, n_tokens, sums);
    }
    for (int panel = 0; bias && panel < 2; ++panel) {
      const int64_t first = first_row(*matrix, group, panel);
      const float* values = reinterpret_cast<const float*>(bias->data);
      for (int t = 0, n = rows_in_panel(*matrix, first); t < n_tokens; ++t) {
        for (int r = 0; r < n; ++r) sums[t * kGroupRows + panel * kPanelRows + r] += values[first + r];
      }
    }
  }

  void multiply_with_ggml(int64_t group, const std::byte* tile, int n_tokens, float* sums) const {
    const ggml_vec_dot_t dot = ggml_get_type_traits_cpu(matrix->tensor->type)->vec_dot;
    const size_t stride = operand.bytes_per_token();
    std::fill_n(sums, n_tokens * kGroupRows, 0.f);
    for (int panel = 0; panel < 2; ++panel) {
      const int64_t first = first_row(*matrix, group, panel);
      for (int t = 0, n = rows_in_panel(*matrix, first); t < n_tokens; ++t) {
        for (int r = 0; r < n; ++r) {
          dot(matrix->width(), sums + t * kGroupRows + panel * kPanelRows + r, 0,
              matrix->data + (first + r) * matrix->row_bytes(), 0, tile + t * stride, 0, 1);
        }
      }
    }
  }
};

class ProductOperation {
 public:
  ProductOperation(Resources& resources, const std::vector<Projection>& projections, Activation activation,
                   Combine combine)
      : resources_(&resources), activation_(activation), gated_(combine == Combine::kGated) {
    for (const Projection& projection : projections) {
      auto operand =
          std::ranges::find_if(operands_, [&](auto& known) { return known.serves(*projection.matrix); });
      if (operand == operands_.end()) {
        operand = operands_.insert(operand, {projection.matrix, bytes_per_token_});
        bytes_per_token_ += round_up(operand->bytes_per_token(), 64);
      }
      steps_.push_back({projection, *operand, projection.matrix->groups()});
      if (!gated_ || steps_.size() == 1) groups_ += steps_.back().groups, width_ += projection.matrix->rows();
    }
  }

  int64_t width() const { return width_; }

  void operator()(const ggml_tensor* out, int64_t first) const {
    const int64_t n_tokens = out->ne[1] - first;
    const int64_t tile_size =
        std::min(n_tokens, round_up(ceil_div(n_tokens, ceil_div(n_tokens, kTileTokens)), 4));
    const int64_t n_tiles = ceil_div(n_tokens, tile_size);
    std::byte* scratch = resources_->scratch(n_tiles * tile_size * bytes_per_token_);
    const auto count = [&](int64_t tile) { return std::min(tile_size, n_tokens - tile * tile_size); };
    const auto input = [&](const Operand& operand, int64_t tile) {
      return scratch + (tile * bytes_per_token_ + operand.offset) * tile_size;
    };

    const ggml_tensor* x = out->src[0];
    resources_->workers->run_chunked(0, n_tokens, x->ne[0], [&](int64_t t) {
      for (const Operand& operand : operands_) {
        operand.prepare(row(x, first + t), t % tile_size, count(t / tile_size),
                        input(operand, t / tile_size));
      }
    });
    resources_->workers->run(n_tiles * groups_, [&](int64_t task) {
      const int64_t tile = task / groups_, n = count(tile);
      const auto [step, group, column] = locate(task % groups_);
      const auto each_result = [&](auto visit) {
        for (int panel = 0; panel < 2; ++panel) {
          const int64_t start = first_row(*step->matrix, group, panel);
          const int rows = rows_in_panel(*step->matrix, start);
          for (int64_t t = 0; t < n && rows > 0; ++t) {
            visit(row(out, first + tile * tile_size + t) + column + start,
                  t * kGroupRows + panel * kPanelRows, rows);
          }
        }
      };
      each_result([](float* to, int, int) { claim_line(to); });

      alignas(64) float sums[kTileTokens * kGroupRows], factors[kTileTokens * kGroupRows];
      step->multiply(group, input(step->operand, tile), n, sums);
      if (gated_) step[1].multiply(group, input(step[1].operand, tile), n, factors);
      if (gated_ || activation_ != Activation::kNone) {
        resources_->kernels->activate(activation_, sums, gated_ ? factors : nullptr, n * kGroupRows);
      }
      each_result([&](float* to, int at, int rows) {
        // A constant size is copied inline.
        rows == kPanelRows ? std::memcpy(to, sums + at, kPanelRows * sizeof(float))
                           : std::memcpy(to, sums + at, rows * sizeof(float));
      });
    });
  }

  // The weights that each thread reads first, when there is one tile of tokens.
  std::vector<Lookahead> starts() const {
    const int64_t n_threads = std::min<int64_t>(resources_->n_threads, groups_);
    std::vector<Lookahead> found;
    for (int64_t thread = 0; thread < n_threads; ++thread) {
      const auto [first, group, column] = locate(groups_ * thread / n_threads);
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
  struct Place {
    const Step* step;
    int64_t group;
    int64_t column;  // where the step's results start
  };

  Place locate(int64_t group) const {
    Place place = {steps_.data(), group, 0};
    for (; place.group >= place.step->groups; ++place.step) {
      place.group -= place.step->groups;
      place.column += place.step->matrix->rows();
    }
    return place;
  }

  Resources* resources_;
  Activation activation_;
  bool gated_;
  std::vector<Operand> operands_;
  std::vector<Step> steps_;
  size_t bytes_per_token_ = 0;
  int64_t groups_ = 0, width_ = 0;
};

}  // namespace

Tensor product(std::vector<Projection> projections, Tensor x, Activation activation, Combine combine) {
  Builder& builder = x.builder();
  const ProductOperation operation(builder.resources, projections, activation, combine);
  return builder.custom({x}, operation.width(), x->ne[1], Reach::kSameToken, operation,
                        x->ne[1] <= kTileTokens ? operation.starts() : std::vector<Lookahead>());
}

}  // namespace framework
