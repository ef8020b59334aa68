// ggml's CPU rounds the input of an F16 matrix to F16. A router or a recurrence can turn that small error
// into a large one, so in such a model what the rounding leaves out goes through the same product, as further
// rows. A GPU rounds as well, but its attention adds as much again, so there only a delta rule repays that.
#pragma once

#include "runtime/builder.h"

namespace framework {

inline bool is_gpu(Device device) { return device && !is_remote(device); }

inline bool needs_remainders(const Builder& builder, const Weight& matrix) {
  if (matrix.tensor->type != GGML_TYPE_F16) return false;
  if (!is_gpu(matrix.device)) return builder.resources.amplifies_rounding;
  return builder.resources.has_delta_rule && affords_precision(matrix.device, matrix.tensor);
}

// A GPU rounds even an F32 matrix for a batch, but not for a single token. A router is small enough to be
// read again for each.
inline bool goes_token_by_token(const Builder& builder, const Weight& matrix) {
  constexpr int64_t kMostExperts = 512;
  return is_gpu(matrix.device) && builder.resources.amplifies_rounding &&
         matrix.tensor->type == GGML_TYPE_F32 && matrix.height() <= kMostExperts &&
         affords_precision(matrix.device, matrix.tensor);
}

// The tokens of x, which lie along `axis`, in F16's precision; and after them what is left of each.
inline Tensor with_remainders(Tensor x, int axis = 1) {
  const Tensor rounded = x.apply(ggml_cast, GGML_TYPE_F16).apply(ggml_cast, GGML_TYPE_F32);
  return rounded.apply(ggml_concat, x.apply(ggml_sub, rounded), axis);
}

// From the results for those rows, which are `width` values each, to the results for x.
inline Tensor adding_remainders(Tensor y, int64_t width) {
  const int64_t n_rows = ggml_nelements(y) / width / 2;
  const size_t row = width * sizeof(float);
  const auto half = [&](int which) {
    return y.apply(ggml_view_2d, width, n_rows, row, which * n_rows * row);
  };
  return half(0).apply(ggml_add, half(1));
}

}  // namespace framework
