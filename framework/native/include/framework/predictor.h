// Blocks for a predictor, which guesses a model's next tokens from its hidden states.
#pragma once

#include "framework/blocks.h"

namespace framework {

// nextn.eh_proj · (nextn.enorm(embeddings), nextn.hnorm(given states)). A model without those layers gets its
// embeddings back, so one forward function serves it and its predictor.
FRAMEWORK_API Tensor with_given_states(Graph graph, Tensor embeddings, float epsilon);

// Attention over what the model's call of attend() with this index, among those that fill a cache, has kept.
// Every query stands just after the text and sees what its last token saw. The text does not grow.
FRAMEWORK_API Tensor attend_to_model(const Attention& attention, Tensor q, int index);

// logits(), where the next guess is made from other `states` than `hidden`.
FRAMEWORK_API Tensor logits(const Weights& model, Tensor hidden, Tensor states);

}  // namespace framework
