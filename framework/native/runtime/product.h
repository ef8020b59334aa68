// Matrix products on our kernels: several matrices on one input, with the bias, the activation and the gate
// applied while the sums are still in the first-level cache.
#pragma once

#include "runtime/builder.h"

namespace framework {

struct Projection {
  const Weight* matrix;
  const Weight* bias;  // may be null
};

enum class Combine {
  kSideBySide,  // the results follow one another within each token's row
  kGated,       // two projections: activation(first) * second
};

Tensor product(std::vector<Projection> projections, Tensor x, Activation activation, Combine combine);

}  // namespace framework
