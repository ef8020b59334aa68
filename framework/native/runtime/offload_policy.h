// Whether a product with a matrix that the CPU holds is quicker on a device, sending the matrix included.
#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "runtime/weights.h"

namespace framework {

class OffloadPolicy {
 public:
  // Passes of at least so many tokens offload, whatever that costs, and with 0 none does. Otherwise both ways
  // are timed, when a kind of product first comes up.
  std::optional<int64_t> least_tokens;

  // Only from our own packed copy, so that a pass never depends on the model's file.
  bool can_send(const Weight& matrix, Device device);
  // `share` is the part of the tokens that each matrix of a stack multiplies.
  bool pays(const Weight& matrix, Device device, int64_t n_tokens, double share,
            const kernels::Kernels* kernels, int n_threads);

 private:
  using Kind = std::tuple<Device, ggml_type, int64_t, int64_t, int64_t>;  // with the matrix's shape
  struct Findings {
    int64_t loses_up_to = 0, wins_from = INT64_MAX;  // tokens for each matrix
  };

  std::map<Kind, Findings> findings_;
  std::map<Device, size_t> largest_sent_;  // the device's activations have kept room for that
};

// Writes a packed matrix, or a stack, as its file had it.
void unpack(const Weight& matrix, std::byte* out, Workers& workers);

}  // namespace framework
