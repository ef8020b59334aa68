#include "runtime/wiring.h"

#include <ggml-backend.h>

#include <algorithm>
#include <span>
#include <unordered_set>

namespace framework {

Wiring::Wiring(ggml_cgraph* graph) : graph_(graph) {
  for (ggml_tensor* node : std::span(ggml_graph_nodes(graph), ggml_graph_n_nodes(graph)))
    nodes_.push_back({node, std::to_array(node->src)});
}

void Wiring::restore() const {
  for (ggml_tensor** place = ggml_graph_nodes(graph_); const auto& [tensor, operands] : nodes_) {
    *place++ = tensor;
    std::ranges::copy(operands, tensor->src);
  }
}

Traffic Wiring::traffic() const {
  Traffic traffic;
  std::unordered_set<const ggml_tensor*> copies;
  for (const auto& [tensor, operands] : nodes_) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const ggml_tensor* copy = tensor->src[i];
      if (copy == operands[i] || !copies.insert(copy).second) continue;
      if (is_on_device(copy)) traffic.sent += ggml_nbytes(copy);
      if (is_on_device(operands[i])) traffic.read += ggml_nbytes(copy);
    }
  }
  return traffic;
}

bool is_on_device(const ggml_tensor* allocated) {
  return allocated->buffer && !ggml_backend_buffer_is_host(allocated->buffer);
}

}  // namespace framework
