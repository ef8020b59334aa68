// The token shift: each projection reads its own blend of a token's input with the previous token's.
#pragma once

#include "kernel.h"

namespace rwkv {

// u + (previous - u) * amount, for each of the `count` rows of `amounts`.
std::vector<Tensor> blend(Tensor u, const Weights& amounts, int count);

// Version 6's, in which amount i grows by expansion[i] · (run i of z).
std::vector<Tensor> blend(Tensor u, const Weights& amounts, int count, const Weights& expansion, Tensor z);

}  // namespace rwkv
