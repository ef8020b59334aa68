// Picks each row's best logits on their device, so that only those need to come back.
#pragma once

#include <span>

#include "framework/graph.h"

namespace framework {

// How many to pick, of a few sizes, to be sure of the `needed` best. 0 if that is no saving.
int64_t count_to_pick(int64_t needed, int64_t n_vocab);

// For each row: its `count` best logits, the blocks that each round kept, from the last round to the first,
// and the sum of all its logits.
Tensor best_of(Tensor logits, int64_t count);

// Writes one row of `best_of` as logits, with minus infinity for the rest. False if only the whole row will
// do: it is not finite, or a token that was left out may be among the `needed` best.
bool widen(std::span<const float> picked, int64_t count, int64_t needed, std::span<float> logits);

}  // namespace framework
