// The memory of a graph's results, where our kernels compute it all.
//
// ggml's allocator aligns tensors to half a cache line. A product's results then straddle lines, which
// neighbouring threads share.
#pragma once

#include "runtime/memory.h"

namespace framework {

class Activations {
 public:
  // Gives every tensor of the graph that has no memory a place, which it keeps until its last reader has run.
  // Spoils the graph that was placed before.
  void place(ggml_cgraph* graph);

 private:
  Memory memory_;
  ggml_backend_buffer_ptr buffer_;
};

}  // namespace framework
