// Where each node of a graph is computed. ggml's scheduler would guess from the neighbours, and a remote
// device claims every operation, even one that calls our code; so we tell it.
#pragma once

#include <span>
#include <unordered_map>

#include "runtime/device.h"

namespace framework {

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

 private:
  Device choose(const ggml_tensor* node);

  bool has_devices_;
  std::unordered_map<const ggml_tensor*, Device> known_;
};

}  // namespace framework
