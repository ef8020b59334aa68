// The recurrent layers of hybrid models. Each goes a token at a time, so a result never depends on the batch.
#pragma once

#include "framework/blocks.h"

namespace framework {

// Each channel on its own, over the last few tokens. The weight is [taps, channels], the newest tap last.
FRAMEWORK_API Tensor causal_convolution(const Weights& layer, Tensor x,
                                        Activation activation = Activation::kNone);

struct DeltaRule {
  int n_key_heads, n_value_heads;
  int key_size, value_size;
  bool tiled;  // value head i goes with key head i % n_key_heads, and not with i / (heads to a key head)
  float epsilon = 1e-6f;  // in scaling queries and keys to length 1
};

// The gated delta rule, on queries, keys and values side by side. `alpha` and `beta` have a channel for each
// value head: its state decays by exp(ssm_a * softplus(alpha + ssm_dt.bias)), and learns at sigmoid(beta).
FRAMEWORK_API Tensor gated_delta_rule(const Weights& block, const DeltaRule& rule, Tensor qkv, Tensor alpha,
                                      Tensor beta);

struct Mamba2 {
  int n_head, head_size;
  int n_groups, state_size;
  float epsilon;
  float least_step = 0, largest_step = 0;  // 0 for no bound
};

// The mixer that framework.plugin.Mamba2 describes.
FRAMEWORK_API Mamba2 mamba(Graph graph, float epsilon);

// Mamba 2's scan, with the block's ssm_dt.bias, ssm_a and ssm_d, on x, B and C side by side.
FRAMEWORK_API Tensor selective_scan(const Weights& block, const Mamba2& mamba, Tensor xbc, Tensor steps);

// The whole mixer: ssm_in, ssm_conv1d, the scan, the gate, ssm_norm by groups, and ssm_out.
FRAMEWORK_API Tensor mamba2(const Weights& block, const Mamba2& mamba, Tensor x);

}  // namespace framework
