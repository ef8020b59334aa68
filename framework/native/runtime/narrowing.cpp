#include "runtime/narrowing.h"

#include <algorithm>
#include <cmath>

namespace framework {

int64_t count_to_pick(int64_t needed, int64_t n_vocab) {
  constexpr int64_t kExactIds = 1 << 24;  // as floats
  for (const int64_t count : {64, 256}) {
    if (needed > 0 && needed < count && 4 * count <= n_vocab && n_vocab <= kExactIds) return count;
  }
  return 0;
}

Tensor best_of(Tensor logits, int64_t count) {
  const int64_t n_vocab = logits.width(), n_rows = logits->ne[1];
  // Among NaNs a device's sort may give any number, which must not be used as an index.
  const Tensor tokens =
      logits.apply(ggml_top_k, count).apply(ggml_cast, GGML_TYPE_F32).apply(ggml_clamp, 0.f, n_vocab - 1.f);
  const Tensor values = logits.apply(ggml_reshape_3d, 1, n_vocab, n_rows)
                            .apply(ggml_get_rows, tokens.apply(ggml_cast, GGML_TYPE_I32))
                            .apply(ggml_reshape_2d, count, n_rows);
  return values.apply(ggml_concat, tokens, 0).apply(ggml_concat, logits.apply(ggml_sum_rows), 0);
}

bool widen(std::span<const float> picked, int64_t needed, std::span<float> logits) {
  // Wider than what rounding in a sampler could close, since it breaks ties by the token.
  constexpr float kLeastGap = 1e-5f;
  const size_t count = picked.size() / 2;
  const auto values = picked.first(count), tokens = picked.subspan(count, count);
  if (!std::isfinite(picked.back())) return false;
  const auto [least, most] = std::ranges::minmax(values);
  const float floor = least + kLeastGap * (1 + std::abs(least) + std::abs(most));
  if (std::ranges::count_if(values, [=](float value) { return value > floor; }) < needed) return false;
  std::ranges::fill(logits, -INFINITY);
  for (size_t i = 0; i < count; ++i) logits[size_t(tokens[i])] = values[i];
  return true;
}

}  // namespace framework
