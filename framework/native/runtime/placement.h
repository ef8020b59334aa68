// Where each node of a graph is computed. ggml's scheduler would guess from the neighbours, and a remote
// device claims every operation, even one that calls our code; so we tell it.
#pragma once

#include <set>
#include <span>
#include <unordered_map>

#include "runtime/device.h"

namespace framework {

inline bool only_views(const ggml_tensor* node) {
  return node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_PERMUTE ||
         node->op == GGML_OP_TRANSPOSE;
}

class Placement {
 public:
  explicit Placement(bool has_devices) : has_devices_(has_devices) {}

  // For weights and caches, and for a node that should not follow its operands.
  void settle(const ggml_tensor* tensor, Device device);
  // A product runs where its matrix is, and any other node where its last computed operand is. What calls
  // our code, or is more than that device can do, runs on the CPU.
  Device of(const ggml_tensor* tensor);
  // Where an elementwise node on these operands would be.
  Device following(std::span<ggml_tensor* const> operands);
  // The CPU computes this matrix, but its products run on `device`.
  void send(const ggml_tensor* matrix, Device device) { sent_[matrix] = device; }
  void add_up_in_f32(std::string matrix) { in_f32_.insert(std::move(matrix)); }
  // Moves the nodes of a finished graph to where the scheduler needs them, and gives each product its
  // precision.
  void order(ggml_cgraph* graph);

 private:
  Device choose(const ggml_tensor* node);
  // Each just before its product, so that the next can have its memory.
  void send_matrices_late(std::span<ggml_tensor*> nodes) const;
  // The scheduler leaves a view among its neighbours, and a worker refuses a graph that names another's
  // memory. So each view moves back to the last nodes of its own device.
  void keep_views_at_home(std::span<ggml_tensor*> nodes);

  bool has_devices_;
  std::unordered_map<const ggml_tensor*, Device> known_, sent_;
  std::set<std::string, std::less<>> in_f32_;  // names of matrices
};

}  // namespace framework
