#include "runtime/placement.h"

#include <algorithm>

namespace framework {
namespace {

Device if_able(Device device, const ggml_tensor* tensor) {
  return device && (tensor->op == GGML_OP_NONE || ggml_backend_dev_supports_op(device, tensor)) ? device
                                                                                                : nullptr;
}

}  // namespace

void Placement::settle(const ggml_tensor* tensor, Device device) {
  if (has_devices_) known_[tensor] = sent_.contains(tensor) ? nullptr : if_able(device, tensor);
}

Device Placement::of(const ggml_tensor* tensor) {
  if (!has_devices_) return nullptr;
  if (tensor->view_src) return of(tensor->view_src);
  if (!known_.contains(tensor)) settle(tensor, choose(tensor));
  return known_[tensor];
}

Device Placement::following(std::span<ggml_tensor* const> operands) {
  for (size_t i = operands.size(); i-- > 1;) {
    if (operands[i] && operands[i]->op != GGML_OP_NONE) return of(operands[i]);
  }
  return operands[0] ? of(operands[0]) : nullptr;
}

void Placement::order(ggml_cgraph* graph) {
  if (!has_devices_) return;
  const std::span nodes(ggml_graph_nodes(graph), ggml_graph_n_nodes(graph));
  if (!sent_.empty()) send_matrices_late(nodes);
  keep_views_at_home(nodes);
  for (ggml_tensor* node : nodes) {
    const bool is_product = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
    if (is_product && of(node)) choose_precision(of(node), node, in_f32_.contains(node->src[0]->name));
  }
}

void Placement::send_matrices_late(std::span<ggml_tensor*> nodes) const {
  std::unordered_map<const ggml_tensor*, size_t> places;
  for (size_t i = nodes.size(); i-- > 0;) {
    places.try_emplace(nodes[i], i);
    if (sent_.contains(nodes[i]->src[0])) places[nodes[i]->src[0]] = i;
  }
  std::ranges::stable_sort(nodes, {}, [&](const ggml_tensor* node) { return places[node]; });
}

void Placement::keep_views_at_home(std::span<ggml_tensor*> nodes) {
  std::unordered_map<const ggml_tensor*, size_t> places;
  std::unordered_map<Device, size_t> latest;
  Device running = nullptr;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Device device = of(nodes[i]);
    if (!only_views(nodes[i])) running = device;
    if (device == running) latest[device] = i;
    places[nodes[i]] = device && latest.contains(device) ? latest[device] : i;
  }
  std::ranges::stable_sort(nodes, {}, [&](const ggml_tensor* node) { return places[node]; });
}

Device Placement::choose(const ggml_tensor* node) {
  switch (node->op) {
    case GGML_OP_CUSTOM:
    case GGML_OP_MAP_CUSTOM1:
    case GGML_OP_MAP_CUSTOM2:
    case GGML_OP_MAP_CUSTOM3:
      return nullptr;
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
      return sent_.contains(node->src[0]) ? sent_[node->src[0]] : of(node->src[0]);
    case GGML_OP_GET_ROWS:
    case GGML_OP_CPY:  // a cast is its own second operand
      return of(node->src[0]);
    default:
      return following(node->src);
  }
}

}  // namespace framework
