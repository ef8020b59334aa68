// For the few models whose values leave the range of F16.
#pragma once

#include "framework/graph.h"

namespace framework {

// Makes a GPU add up the products of this linear layer in F32, even where that is slower.
FRAMEWORK_API void add_up_in_f32(const Weights& layer);

}  // namespace framework
