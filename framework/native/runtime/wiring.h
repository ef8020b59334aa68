// ggml's scheduler rewires a graph as it splits it: an operand on another device gives way to a copy, and a
// backend may change the order of the nodes.
#pragma once

#include <ggml.h>

#include <array>
#include <cstddef>
#include <vector>

namespace framework {

// In bytes. What goes from one device to another counts as both.
struct Traffic {
  size_t sent = 0, read = 0;
};

// A graph as it was built.
class Wiring {
 public:
  explicit Wiring(ggml_cgraph* graph);

  // Undoes a split, so that the graph can be split again.
  void restore() const;
  // What the scheduler copies in each run, once it has allocated the graph.
  Traffic traffic() const;

 private:
  struct Node {
    ggml_tensor* tensor;
    std::array<ggml_tensor*, GGML_MAX_SRC> operands;
  };

  ggml_cgraph* graph_;
  std::vector<Node> nodes_;
};

bool is_on_device(const ggml_tensor* allocated);

}  // namespace framework
