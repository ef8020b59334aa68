// What the token shifts and the recurrences share.
#pragma once

#include <framework/blocks.h>
#include <framework/simd.h>

namespace rwkv {

using namespace framework;
using namespace framework::simd;

// One token's channels, from `first` on.
FRAMEWORK_INLINE float* at(const ggml_tensor* x, int64_t token, int64_t first) {
  return static_cast<float*>(x->data) + token * (x->nb[1] / sizeof(float)) + first;
}

// Recurrences and blends that treat channels one by one are shared out in bands of this many.
inline constexpr int64_t kBand = 256;

inline int count_bands(int64_t width) { return (width + kBand - 1) / kBand; }

// In a stock form: `count` tokens of each sequence of x, which is [width, n_tokens, n_sequences].
inline Tensor tokens_of(Tensor x, int64_t first, int64_t count) {
  return x.apply(ggml_view_3d, x.width(), count, x->ne[2], x->nb[1], x->nb[2], first * x->nb[1]);
}

}  // namespace rwkv
