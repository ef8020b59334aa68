// framework._native: the runtime as Python sees it. _native.pyi describes each name.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <ggml-cpu.h>

#include <mutex>
#include <utility>

#include "kernels/dispatch.h"
#include "python/arrays.h"
#include "runtime/memory.h"

namespace framework {
namespace {

// ggml may log from any thread, with or without the GIL, so messages wait here for Python to fetch them.
struct Log {
  static constexpr size_t kMostKept = 256;
  std::mutex mutex;
  std::vector<std::string> warnings;
}& messages = *new Log;

void keep_warning(ggml_log_level level, const char* text, void*) {
  if (level != GGML_LOG_LEVEL_WARN && level != GGML_LOG_LEVEL_ERROR) return;
  const std::lock_guard lock(messages.mutex);
  if (messages.warnings.size() < Log::kMostKept) messages.warnings.push_back(text);
}

void translate(const std::exception_ptr& exception, void*) {
  const auto raise = [](const char* kind, const Error& error) {
    PyErr_SetString(nb::module_::import_("framework.errors").attr(kind).ptr(), error.what());
  };
  try {
    std::rethrow_exception(exception);
  } catch (const OutOfMemory& error) {
    raise("OutOfMemoryError", error);
  } catch (const Error& error) {
    raise("EngineError", error);
  } catch (const std::bad_alloc&) {
    raise("OutOfMemoryError", OutOfMemory());
  }
}

}  // namespace
}  // namespace framework

NB_MODULE(_native, module) {
  using namespace framework;
  // Models that are still open at exit are not leaks worth a report.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  ggml_log_set(keep_warning, nullptr);
  ggml_cpu_init();

  module.def("ggml_version", ggml_version);
  module.def("take_warnings", [] {
    const std::lock_guard lock(messages.mutex);
    return std::exchange(messages.warnings, {});
  });
  module.def("kernel_sets", [] {
    std::vector<std::string> names;
    for (const kernels::Kernels* set : kernels::available()) names.push_back(set->name);
    return names;
  });
  module.def("ggml_features", [] {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    const auto list = reinterpret_cast<ggml_backend_get_features_t>(
        ggml_backend_reg_get_proc_address(cpu, "ggml_backend_get_features"));
    std::vector<std::string> names;
    for (const ggml_backend_feature* feature = list(cpu); feature->name; ++feature)
      names.push_back(feature->name);
    return names;
  });
  bind_devices(module);
  bind_engine(module);
  bind_matching(module);
  bind_old_blocks(module);
  bind_quantisation(module);
  bind_sampling(module);
}
