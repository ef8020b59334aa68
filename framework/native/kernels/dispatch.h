#pragma once

#include <vector>

#include "framework/graph.h"
#include "kernels/kernels.h"

namespace framework::kernels {

// The kernels that this CPU can run, fastest first. Where there are none, ggml's serve.
FRAMEWORK_API std::vector<const Kernels*> available();

}  // namespace framework::kernels
