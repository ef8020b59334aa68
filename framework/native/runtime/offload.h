// For a long prompt, a device may multiply by matrices that the CPU holds. Each is unpacked and sent just
// before its product, so only one at a time takes memory, here or there.
#pragma once

#include "runtime/builder.h"

namespace framework {

// If offloading pays for the weight of `layer`, then while this lives use_matrix() gives the CPU's matrices
// as if a device had them, and so blocks take their stock form.
class Offload {
 public:
  // `share` is the part of x's tokens that each matrix of a stack multiplies.
  Offload(const Weights& layer, Use use, Tensor x, double share = 1);
  ~Offload();
  Offload(const Offload&) = delete;
  Offload& operator=(const Offload&) = delete;

  // Null if it does not pay, or if another is alive.
  Device device() const { return device_; }
  // A result, back on the CPU, so that the rest of the graph runs where it always does.
  Tensor back(Tensor y) const;

 private:
  Builder& builder_;
  Device device_ = nullptr;
};

const Weight& use_matrix(const Weights& weight, Use use);

// x, or a copy of it, on `device`. What is computed from that stays there.
Tensor brought_to(Device device, Tensor x);

}  // namespace framework
