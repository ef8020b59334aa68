#include "runtime/offload.h"

#include <algorithm>

namespace framework {
namespace {

// The input's device, or else one of this machine's.
Device nearest_device(Tensor x) {
  if (const Device own = x.builder().placement.of(x)) return own;
  const std::vector<Device>& devices = x.builder().resources.weights.devices();
  const auto local = std::ranges::find_if_not(devices, is_remote);
  return local != devices.end() ? *local : devices.front();
}

// A node whose value is the matrix, in the file's layout.
ggml_tensor* unpacked(Builder& builder, const Weight& matrix) {
  ggml_tensor* node = builder.custom({}, 1, 1, Reach::kWhole, [&](const ggml_tensor* out, int64_t) {
    unpack(matrix, static_cast<std::byte*>(out->data), *builder.resources.workers);
  });
  node->type = matrix.tensor->type;
  std::ranges::copy(matrix.tensor->ne, node->ne), std::ranges::copy(matrix.tensor->nb, node->nb);
  return ggml_set_name(node, matrix.tensor->name);
}

}  // namespace

Offload::Offload(const Weights& layer, Use use, Tensor x, double share) : builder_(x.builder()) {
  Resources& resources = builder_.resources;
  if (builder_.dry_run || builder_.offloads_to || resources.weights.devices().empty()) return;
  const Weight& matrix = resources.weights.use((layer / "weight").name(), use);
  const Device device = nearest_device(x);
  if (resources.offload.pays(matrix, device, x->ne[1], share, resources.kernels, resources.n_threads))
    builder_.offloads_to = device_ = device;
}

Offload::~Offload() {
  if (device_) builder_.offloads_to = nullptr;
}

Tensor Offload::back(Tensor y) const { return device_ ? brought_to(nullptr, y) : y; }

const Weight& use_matrix(const Weights& weight, Use use) {
  Builder& builder = weight.builder();
  const Weight& matrix = builder.resources.weights.use(weight.name(), use);
  const Device device = builder.offloads_to;
  if (!device || !builder.resources.offload.can_send(matrix, device)) return matrix;
  const auto [entry, is_new] = builder.offloaded.try_emplace({&matrix, device});
  if (is_new) {
    entry->second = {.tensor = unpacked(builder, matrix), .device = device};
    builder.placement.send(entry->second.tensor, device);
  }
  return entry->second;
}

Tensor brought_to(Device device, Tensor x) {
  Builder& builder = x.builder();
  if (builder.placement.of(x) == device) return x;
  if (builder.uses_ggml_form(device)) return builder.on(device, x.apply(ggml_cont));
  return map_tokens({x}, x.width(), [](const ggml_tensor* out, int64_t token) {
    std::copy_n(row(out->src[0], token), out->ne[0], row(out, token));
  });
}

}  // namespace framework
