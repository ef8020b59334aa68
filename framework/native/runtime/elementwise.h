// What other blocks' stock forms share with the elementwise ones.
#pragma once

#include "runtime/builder.h"

namespace framework {

// Whether a block without weights takes its stock form on this input.
inline bool in_ggml_form(Tensor x) { return x.builder().uses_ggml_form(x.builder().placement.of(x)); }

// A view as [head size, heads, tokens].
Tensor split_heads(Tensor x, int64_t n_heads);

Tensor ggml_activation(Tensor x, Activation activation);
Tensor ggml_gated(Tensor gate, Tensor up, Activation activation);

// A GPU fuses only nodes that follow one another, and otherwise each comes just before its first use.
inline void compute_now_on_device(Tensor x) {
  if (x.builder().placement.of(x)) ggml_build_forward_expand(x.builder().graph(), x);
}

}  // namespace framework
