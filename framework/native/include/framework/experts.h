// Mixtures of experts, and other layers that are a stack of matrices.
#pragma once

#include "framework/blocks.h"

namespace framework {

struct Experts {
  enum Scoring { kSoftmax = 1, kSigmoid, kSoftmaxOfChosen };  // GGUF's expert_gating_func

  int n_used;
  Scoring scoring = kSoftmax;
  bool normalise = false;  // the chosen experts' shares add up to 1
  float scale = 1;         // then multiplies them
  // Experts are chosen only within the best groups. A group counts for its best score under kSoftmax, and
  // otherwise for the sum of its best two.
  int n_groups = 1, n_groups_used = 1;
  Activation activation = Activation::kSilu;
  // If there is a limit, the activation is the clamped SwiGLU: with the gate held below it and `up` within
  // it, gate * sigmoid(alpha * gate) * (up + 1).
  float limit = 0, alpha = 1;
};

// The experts that the blueprint describes.
FRAMEWORK_API Experts experts(Graph graph, Activation activation);

// The sum of each token's chosen experts: the block's ffn_up_exps and ffn_down_exps, with ffn_gate_exps if it
// has that, or ffn_gate_up_exps for both. `scores` are the router's, and exp_probs_b is added to them for
// choosing.
FRAMEWORK_API Tensor routed_feed_forward(const Weights& block, const Experts& experts, Tensor x,
                                         Tensor scores);

// That, with ffn_gate_inp as the router, plus the shared expert if the block has one.
FRAMEWORK_API Tensor mixture_of_experts(const Weights& block, const Experts& experts, Tensor x);

// The blueprint's experts in a block that has a router, and gated_feed_forward() in any other.
FRAMEWORK_API Tensor dense_or_experts(Graph graph, const Weights& block, Tensor x, Activation activation);

// The block's ffn_up_shexp, ffn_down_shexp and maybe ffn_gate_shexp, times sigmoid(ffn_gate_inp_shexp) if it
// has that.
FRAMEWORK_API Tensor shared_feed_forward(const Weights& block, Tensor x, Activation activation);

// Each head of x times its own matrix of `layer`, whose weight is [head size, outputs, n_head].
FRAMEWORK_API Tensor linear_by_heads(const Weights& layer, Tensor x);

}  // namespace framework
