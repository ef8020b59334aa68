// It goes in rounds. Each cuts a row into blocks, and keeps the `count` blocks with the largest maxima, among
// which its `count` best values must be. ggml_top_k would do it in one, but HIP has it only for short rows,
// and CUDA 12 sorts each whole row for it, in scratch memory whose lack aborts.
#include "runtime/narrowing.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "runtime/memory.h"

namespace framework {
namespace {

struct Round {
  int64_t width, block;

  int64_t n_blocks() const { return width / block; }
  int64_t n_left_over() const { return width % block; }  // these always go on, after the blocks
};

std::vector<Round> plan_rounds(int64_t width, int64_t count) {
  constexpr int64_t kMostSorted = 1024;  // by every device, in one kernel
  std::vector<Round> rounds;
  while (width > count) {
    const Round round = rounds.emplace_back(Round{width, ceil_div(width, kMostSorted)});
    width = count * round.block + round.n_left_over();
  }
  return rounds;
}

// The numbers of the blocks to keep, as floats.
Tensor best_blocks(Tensor values, const Round& round, int64_t count) {
  const int block = round.block;
  const Tensor maxima =
      block > 1 ? values.apply(ggml_pool_2d, GGML_OP_POOL_MAX, block, 1, block, 1, 0.f, 0.f) : values;
  // Among NaNs a device's sort may give any number, which must not be used as an index.
  return maxima.apply(ggml_argsort_top_k, count)
      .apply(ggml_cont)
      .apply(ggml_cast, GGML_TYPE_F32)
      .apply(ggml_clamp, 0.f, round.n_blocks() - 1.f);
}

Tensor keep_blocks(Tensor values, const Round& round, Tensor numbers) {
  const int64_t n_rows = values->ne[1];
  const size_t block_bytes = round.block * sizeof(float);
  const Tensor kept =
      values.apply(ggml_view_3d, round.block, round.n_blocks(), n_rows, block_bytes, values->nb[1], 0)
          .apply(ggml_get_rows, numbers.apply(ggml_cast, GGML_TYPE_I32))
          .apply(ggml_reshape_2d, numbers.width() * round.block, n_rows);
  if (!round.n_left_over()) return kept;
  const Tensor left_over =
      values.apply(ggml_view_2d, round.n_left_over(), n_rows, values->nb[1], round.n_blocks() * block_bytes);
  return kept.apply(ggml_concat, left_over.apply(ggml_cont), 0);
}

// Where a value was before the round that left it at `place`.
int64_t place_before(const Round& round, std::span<const float> numbers, int64_t place) {
  const int64_t slot = place / round.block, count = numbers.size();
  const int64_t block = slot < count ? int64_t(numbers[slot]) : round.n_blocks();
  return block * round.block + place % round.block;
}

}  // namespace

int64_t count_to_pick(int64_t needed, int64_t n_vocab) {
  constexpr int64_t kExactSizes = 1 << 24;  // ggml_pool_2d works out its size in floats
  for (const int64_t count : {64, 256}) {
    if (needed > 0 && needed < count && 4 * count <= n_vocab && n_vocab <= kExactSizes) return count;
  }
  return 0;
}

Tensor best_of(Tensor logits, int64_t count) {
  Tensor values = logits, rest = logits.apply(ggml_sum_rows);
  for (const Round& round : plan_rounds(logits.width(), count)) {
    const Tensor numbers = best_blocks(values, round, count);
    values = keep_blocks(values, round, numbers);
    rest = numbers.apply(ggml_concat, rest, 0);
  }
  return values.apply(ggml_concat, rest, 0);
}

bool widen(std::span<const float> picked, int64_t count, int64_t needed, std::span<float> logits) {
  // Wider than what rounding in a sampler could close, since it breaks ties by the token.
  constexpr float kLeastGap = 1e-5f;
  const auto values = picked.first(count);
  if (!std::isfinite(picked.back())) return false;
  const auto [least, most] = std::ranges::minmax(values);
  const float floor = least + kLeastGap * (1 + std::abs(least) + std::abs(most));
  if (std::ranges::count_if(values, [=](float value) { return value > floor; }) < needed) return false;
  std::ranges::fill(logits, -INFINITY);
  const std::vector<Round> rounds = plan_rounds(logits.size(), count);
  for (int64_t i = 0; i < count; ++i) {
    int64_t place = i, first = 0;
    for (const Round& round : std::views::reverse(rounds))
      place = place_before(round, picked.subspan(first += count, count), place);
    logits[place] = values[i];
  }
  return true;
}

}  // namespace framework
