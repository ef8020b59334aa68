// The blocks of an encoder: a model that reads each text whole, remembers nothing, and predicts no tokens.
#pragma once

#include "framework/blocks.h"

namespace framework {

// I32 [n_tokens]: 0 in the first text of a pair, and 1 in the second if the tokenizer tells them apart.
FRAMEWORK_API Tensor segments(Graph graph);

// A learned score for each head, by how far a key is from its query.
struct DistanceBias {
  Weights table;  // [n_head, n_buckets]
  // The bucket of each key position less query position, from -d to d. Longer distances share those at the
  // ends.
  std::vector<double> buckets;
};

// Each token attends to its own text, before and after it. A `window` and ALiBi reach as far both ways.
FRAMEWORK_API Tensor attend_both_ways(const Attention& attention, Tensor q, Tensor k, Tensor v,
                                      const std::optional<DistanceBias>& bias = {});

// The last step of an encoder, in place of logits(). Embeddings and scores are pooled from `hidden`.
FRAMEWORK_API Tensor hidden_states(Tensor hidden);

}  // namespace framework
