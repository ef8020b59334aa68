// Products with stacks of matrices, on our kernels. A batch's rows are grouped by the matrix that they chose,
// so that each matrix is read from memory once.
#include <atomic>

#include "runtime/multiplier.h"
#include "runtime/routing.h"

namespace framework {
namespace {

using kernels::kTileTokens;

// A choice is one of a token's matrices, numbered token * n_choices + which.
struct Tile {
  int matrix;
  int first, count;  // among the sorted choices
};

// A thread gathers a tile's inputs when it first needs them, so they never leave its own caches.
class GatheredTile {
 public:
  // Numbers that no tile has had before.
  static uint64_t reserve_ids(size_t count) {
    static std::atomic<uint64_t> next = 1;
    return next.fetch_add(count, std::memory_order_relaxed);
  }

  const std::byte* get(uint64_t id, size_t size, auto gather) {
    if (id != id_) {
      if (size > memory_.size()) memory_ = Memory(2 * size);
      gather(memory_.data());
      id_ = id;
    }
    return memory_.data();
  }

 private:
  uint64_t id_ = 0;
  Memory memory_;
};

thread_local GatheredTile gathered;

class StackedOperation {
 public:
  StackedOperation(Resources& resources, Multipliers multipliers, int n_choices)
      : resources_(&resources), multipliers_(std::move(multipliers)), n_choices_(n_choices) {}

  void operator()(const ggml_tensor* out, int64_t first) const {
    const ggml_tensor* x = out->src[0];
    const int64_t width = multipliers_.each[0].matrix->width(), n_tokens = out->ne[1] - first;
    const auto [choices, tiles] = sort(out->src[1], first, n_tokens);
    Workers& workers = *resources_->workers;

    // An input that serves all of a token's choices is prepared once.
    const bool is_shared = x->ne[0] == width;
    const size_t bytes = multipliers_.bytes_per_token;
    std::byte* alone = resources_->scratch(is_shared ? n_tokens * bytes : 0);
    workers.run_chunked(0, is_shared ? n_tokens : 0, width,
                        [&](int64_t t) { multipliers_.prepare(row(x, first + t), 0, 1, alone + t * bytes); });
    const auto gather = [&](const Tile& tile, std::byte* to) {
      for (int t = 0; t < tile.count; ++t) {
        const auto [token, which] = std::div(choices[tile.first + t], n_choices_);
        is_shared ? multipliers_.interleave(alone + token * bytes, t, tile.count, to)
                  : multipliers_.prepare(row(x, first + token) + which * width, t, tile.count, to);
      }
    };

    const uint64_t first_id = GatheredTile::reserve_ids(tiles.size());
    workers.run(tiles.size() * multipliers_.n_groups, [&](int64_t task) {
      const auto [index, group] = std::div(task, multipliers_.n_groups);
      const Tile& tile = tiles[index];
      const auto place = multipliers_.locate(group);
      float* rows[kTileTokens];
      for (int t = 0; t < tile.count; ++t) {
        const auto [token, which] = std::div(choices[tile.first + t], n_choices_);
        rows[t] = row(out, first + token) + place.column * n_choices_ + which * place.multiplier->height;
      }
      const std::byte* input =
          gathered.get(first_id + index, tile.count * bytes, [&](std::byte* to) { gather(tile, to); });
      multipliers_.compute(place, tile.matrix, input, tile.count, rows);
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

Tensor stacked_product(const std::vector<Projection>& projections, Tensor x, Tensor ids, Combine combine) {
  Resources& resources = x.builder().resources;
  const int n_choices = ids ? ids.width() : projections[0].matrix->n_matrices();
  const Multipliers multipliers(resources.kernels, projections, combine);
  return x.builder().custom({x, ids}, multipliers.height * n_choices, x->ne[1], Reach::kSameToken,
                            StackedOperation(resources, multipliers, n_choices));
}

}  // namespace framework
