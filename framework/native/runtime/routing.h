// Chooses each token's experts.
#pragma once

#include "framework/experts.h"

namespace framework {

struct Routes {
  Tensor ids;     // I32 [n_used, n_tokens], the best first
  Tensor shares;  // F32, likewise
};

Routes route(const Weights& block, const Experts& experts, Tensor scores);

inline const int32_t* ids_of(const ggml_tensor* ids, int64_t token) {
  return reinterpret_cast<const int32_t*>(row(ids, token));
}

}  // namespace framework
