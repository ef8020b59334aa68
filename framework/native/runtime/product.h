// Matrix products on our kernels: several matrices at once, with the bias, the activation and the gate
// applied while the sums are still in the first-level cache.
#pragma once

#include "runtime/builder.h"

namespace framework {

// activation(scale * matrix · x + bias). In a stack, each matrix has its own scale and bias.
struct Projection {
  const Weight* matrix;
  const Weight *bias, *scale;                        // may be null
  int64_t first_row = 0, height = matrix->height();  // a part of a matrix starts and ends with a group
  Activation activation = Activation::kNone;
  int input = 0;  // which of its product's
};

// A layer's weight, with its bias and scale, or one of its adapter's matrices. `use` is kMatrix or kStack.
Projection projection_of(const Weights& layer, std::string_view child, Use use);

enum class Combine {
  kSideBySide,  // the results follow one another within each token's row
  kGated,       // two projections: first * second
};

Tensor product(const std::vector<Projection>& projections, const std::vector<Tensor>& inputs,
               Combine combine = Combine::kSideBySide);

// The gate and the up projection that are the halves of one matrix, if our kernels can take them apart.
std::vector<Projection> halves_of(const Projection& both);

// Each token times the matrices of each stack that `ids` names for it, or without `ids` all of them. x has
// one input for all, or one for each. A token's results are [stack][choice][row].
Tensor stacked_product(const std::vector<Projection>& projections, Tensor x, Tensor ids,
                       Combine combine = Combine::kSideBySide);

// activation(gate · x) * up · x, in one product where that can be.
Tensor gated_linear(const Weights& gate, const Weights& up, Tensor x, Activation activation);

}  // namespace framework
