// The recurrences that stand in for attention. Each is one node, from the projections to the gated result,
// and finds its per-channel weights under `block`.
#pragma once

#include "kernel.h"

namespace rwkv {

Tensor wkv4(const Weights& block, Tensor r, Tensor k, Tensor v);

// Version 5.1 has no gate `g`. In version 6 the decay depends on the token, through `w`.
Tensor wkv5(const Weights& block, int head_size, Tensor r, Tensor k, Tensor v, Tensor g);
Tensor wkv6(const Weights& block, int head_size, Tensor r, Tensor k, Tensor v, Tensor g, Tensor w);

// `w`, `a` and `v_gate` come without their offsets and sigmoids. The first layer has no `v_first` or
// `v_gate`.
struct Projections7 {
  Tensor r, k, v, g, w, a, v_first = {}, v_gate = {};
};
Tensor wkv7(const Weights& block, int head_size, const Projections7& projections);

}  // namespace rwkv
