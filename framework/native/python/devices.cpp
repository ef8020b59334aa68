#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "runtime/device.h"

namespace framework {
namespace {

// Name, kind, description, free bytes and total bytes.
using Description = std::tuple<std::string, std::string, std::string, size_t, size_t>;

const char* kind_of(Device device) {
  switch (ggml_backend_dev_type(device)) {
      // clang-format off
    case GGML_BACKEND_DEVICE_TYPE_CPU: return "cpu";
    case GGML_BACKEND_DEVICE_TYPE_GPU: return is_remote(device) ? "worker" : "gpu";
    case GGML_BACKEND_DEVICE_TYPE_IGPU: return "integrated";
    default: return nullptr;  // such as BLAS, which has no memory of its own
      // clang-format on
  }
}

std::vector<Description> describe_devices() {
  std::vector<Description> found;
  for (size_t i = 0; i < ggml_backend_dev_count(); ++i) {
    const Device device = ggml_backend_dev_get(i);
    if (!kind_of(device)) continue;
    size_t free = 0, total = 0;
    ggml_backend_dev_memory(device, &free, &total);
    found.emplace_back(name_of(device), kind_of(device), ggml_backend_dev_description(device), free, total);
  }
  return found;
}

template <class Function>
Function* rpc_function(const char* name) {
  ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
  if (!rpc) throw Error("the RPC backend is not installed; add it with `framework backends add rpc`");
  return reinterpret_cast<Function*>(ggml_backend_reg_get_proc_address(rpc, name));
}

bool add_worker(const std::string& address) {
  ggml_backend_reg_t worker =
      rpc_function<ggml_backend_reg_t(const char*)>("ggml_backend_rpc_add_server")(address.c_str());
  if (worker) ggml_backend_register(worker);
  return worker;
}

void serve_devices(const std::string& address, const std::vector<std::string>& names, size_t n_threads) {
  std::vector<Device> devices;
  for (const std::string& name : names) {
    const Device device = device_named(name);
    devices.push_back(device ? device : ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
  }
  rpc_function<void(const char*, const char*, size_t, size_t, Device*)>("ggml_backend_rpc_start_server")(
      address.c_str(), /*cache folder=*/nullptr, n_threads, devices.size(), devices.data());
}

}  // namespace

void bind_devices(nb::module_& module) {
  module.def("load_backend", [](const std::string& path) { return bool(ggml_backend_load(path.c_str())); });
  module.def("has_devices", [] { return ggml_backend_dev_count() > 1; });
  module.def("describe_devices", describe_devices, ReleaseGil());
  module.def("add_worker", add_worker, ReleaseGil());
  module.def("serve_devices", serve_devices, ReleaseGil());
}

}  // namespace framework
