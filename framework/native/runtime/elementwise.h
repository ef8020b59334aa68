// What other blocks' stock forms share with the elementwise ones.
#pragma once

#include "runtime/builder.h"

namespace framework {

// A view as [head size, heads, tokens].
Tensor split_heads(Tensor x, int64_t n_heads);

Tensor ggml_activation(Tensor x, Activation activation);

}  // namespace framework
