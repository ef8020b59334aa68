#pragma once

#include "runtime/builder.h"

namespace framework {

struct HeadSizes {
  int64_t key, value;
};

// Checks that `x` has a row for each token.
Tensor per_token(Tensor x);
// Checks the settings against the operands, and sets the scale.
HeadSizes settle(Attention& attention, Tensor q, int64_t key_width, int64_t value_width, int64_t latent_size);

// For our kernels: a slope for each head, or none; and each token's row of angles for `rotate`.
std::vector<float> alibi_slopes(int n_head, float bias);
Tensor angles_for(const Rope& rope, Tensor q);
// In ggml's operations. The rope turns the channels from `first` on.
Tensor rotated(const Rope& rope, Tensor heads, int64_t first);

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
