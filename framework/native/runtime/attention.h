#pragma once

#include "runtime/builder.h"

namespace framework {

// The two forms of attend(). The operands are checked, and `attention.scale` is set.
Tensor attend_with_kernels(const Attention& attention, const CacheLayer& layer, Tensor q, Tensor k, Tensor v);
Tensor attend_with_ggml(const Attention& attention, const CacheLayer& layer, Tensor q, Tensor k, Tensor v);

// Tells one rope's shared nodes from another's.
inline std::string key_of(const Rope& rope) {
  const auto* bytes = reinterpret_cast<const char*>(rope.frequencies.data());
  return "rope " + std::to_string(rope.magnitude) +
         std::string(bytes, rope.frequencies.size() * sizeof(float));
}

}  // namespace framework
