#include "runtime/exact_ends.h"

#include <bit>
#include <cmath>

namespace framework {
namespace {

using kernels::kSlice, kernels::kTileTokens;

struct Tile {
  int64_t first_token, first_input;
  int n_tokens = 0, n_ends = 0;
  uint8_t ends[kTileTokens] = {};

  int n_inputs() const { return n_tokens + n_ends; }
};

std::vector<Tile> tiles_of(const Batch& batch) {
  const int64_t n_tokens = batch.tokens.size(), size = tile_size_for(n_tokens + batch.ends.size());
  std::vector<Tile> tiles = {{0, 0}};
  auto end = batch.ends.begin();
  for (int64_t token = 0; token < n_tokens; ++token) {
    const bool is_end = end != batch.ends.end() && *end == token;
    if (const int n_inputs = tiles.back().n_inputs(); n_inputs >= size || n_inputs + is_end >= kTileTokens)
      tiles.push_back({token, tiles.back().first_input + n_inputs});
    Tile& tile = tiles.back();
    if (is_end) tile.ends[tile.n_ends++] = tile.n_tokens, ++end;
    ++tile.n_tokens;
  }
  return tiles;
}

// x = rounded + remainder, where `rounded` fits 8 bits a slice at a time.
void split(const float* x, int64_t width, float* __restrict rounded, float* __restrict remainder) {
  constexpr float kRounder = 0x1.8p23f;
  for (int64_t first = 0; first < width; first += kSlice) {
    int32_t largest = 0;  // magnitudes order as their bits do
    for (int i = 0; i < kSlice; ++i)
      largest = std::max(largest, std::bit_cast<int32_t>(std::abs(x[first + i])));
    const float step = std::bit_cast<float>(largest) * (1.f / 127), inverse = step > 1e-36f ? 1 / step : 0;
    for (int64_t i = first; i < first + kSlice; ++i) {
      rounded[i] = (x[i] * inverse + kRounder - kRounder) * step;
      remainder[i] = x[i] - rounded[i];
    }
  }
}

}  // namespace

void multiply_with_exact_ends(Resources& resources, const Multipliers& multipliers, const ggml_tensor* out) {
  const std::vector<Tile> tiles = tiles_of(resources.batch);
  const ggml_tensor* x = out->src[0];
  const int64_t width = x->ne[0], n_tokens = x->ne[1], n_ends = resources.batch.ends.size();
  const size_t parts_bytes = 2 * n_ends * width * sizeof(float);
  std::byte* scratch = resources.scratch(parts_bytes + (n_tokens + n_ends) * multipliers.bytes_per_token);
  const auto input = [&](const Tile& tile) {
    return scratch + parts_bytes + tile.first_input * multipliers.bytes_per_token;
  };

  resources.workers->run_chunked(0, n_tokens, width, [&](int64_t token) {
    const Tile& tile = *std::prev(std::ranges::upper_bound(tiles, token, {}, &Tile::first_token));
    const int place = token - tile.first_token;
    const int end = std::find(tile.ends, tile.ends + tile.n_ends, place) - tile.ends;
    if (end == tile.n_ends) return multipliers.prepare(row(x, token), place, tile.n_inputs(), input(tile));
    float* parts =
        reinterpret_cast<float*>(scratch) + 2 * (tile.first_input - tile.first_token + end) * width;
    split(row(x, token), width, parts, parts + width);
    multipliers.prepare(parts, place, tile.n_inputs(), input(tile));
    multipliers.prepare(parts + width, tile.n_tokens + end, tile.n_inputs(), input(tile));
  });
  resources.workers->run(tiles.size() * multipliers.n_groups, [&](int64_t task) {
    const Tile& tile = tiles[task / multipliers.n_groups];
    const auto place = multipliers.locate(task % multipliers.n_groups);
    float* rows[kTileTokens];
    for (int t = 0; t < tile.n_tokens; ++t) rows[t] = row(out, tile.first_token + t) + place.column;
    multipliers.compute(place, 0, input(tile), tile.n_tokens, rows, {tile.ends, size_t(tile.n_ends)});
  });
}

}  // namespace framework
