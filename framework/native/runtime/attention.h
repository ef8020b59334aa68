#pragma once

#include "runtime/builder.h"

namespace framework {

// One call of attend(), with its operands checked and `attention.scale` set.
struct AttentionCall {
  Attention attention;
  int index;  // of the layer in the cache
  const CacheLayer* layer;
  Tensor q, k, v;  // no k where the layer is another call's, and no v then or in a latent
  const Weight* sinks;
};

Tensor attend_with_kernels(const AttentionCall& call);
Tensor attend_with_ggml(const AttentionCall& call);

// Tells one rope's shared nodes from another's.
inline std::string key_of(const Rope& rope) {
  const auto* bytes = reinterpret_cast<const char*>(rope.frequencies.data());
  return "rope " + std::to_string(rope.magnitude) +
         std::string(bytes, rope.frequencies.size() * sizeof(float));
}

}  // namespace framework
