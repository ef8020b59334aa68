// An encoder's opening and closing tokens have a few huge channels, beside which rounding an input to 8 bits
// loses the others. Those two tokens cause nearly half of an embedding's error in Q8_0, and most of a short
// text's. So what their rounding leaves out goes through the same product, as further rows.
#pragma once

#include "runtime/multiplier.h"

namespace framework {

// With coarser weights, it is they that cause the error.
inline bool wants_exact_ends(const Batch& batch, const Multipliers& multipliers, const ggml_tensor* out) {
  return !out->src[1] && !batch.ends.empty() && size_t(out->ne[1]) == batch.tokens.size() &&
         multipliers.each[0].matrix->tensor->type == GGML_TYPE_Q8_0;
}

void multiply_with_exact_ends(Resources& resources, const Multipliers& multipliers, const ggml_tensor* out);

}  // namespace framework
