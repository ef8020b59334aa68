// The recurrences in ggml's operations, for devices.
#pragma once

#include "kernel.h"

namespace rwkv {

// The order of a recurrence's inputs and of its parameters. Each version has a prefix of both.
enum Source { kR, kK, kV, kG, kW, kA, kVFirst, kVGate };
enum Parameter { kDecay, kBonus, kNormWeight, kNormBias, kA0, kKK, kKA, kV0 };

struct Heads {
  int64_t size;
  float epsilon;
};

// Version 7's: e^-0.5, and the least length that a probe is divided by.
inline constexpr float kFastestDecay = 0.606531f, kShortestProbe = 1e-12f;

// Some devices take no other size, and ggml's CPU overruns a smaller head, which is therefore padded.
inline constexpr int64_t kStockHeadSize = 64;

struct Operands {
  std::span<const Tensor> inputs, parameters;
  Tensor states;
};

std::array<Tensor, 2> average_with_ggml(const Operands& operands);
std::array<Tensor, 2> decay_with_ggml(const Heads& heads, const Operands& operands);
std::array<Tensor, 2> delta_with_ggml(const Heads& heads, const Operands& operands);

}  // namespace rwkv
