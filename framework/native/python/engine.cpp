#include "runtime/engine.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "framework/plugin.h"
#include "kernels/dispatch.h"
#include "python/arrays.h"

namespace framework {
namespace {

using namespace nb::literals;
using Bytes = Array<const uint8_t>;

const kernels::Kernels* kernels_named(const std::string& name) {
  for (const kernels::Kernels* set : kernels::available()) {
    if (name == set->name) return set;
  }
  return nullptr;
}

void construct(Engine* engine, nb::capsule forward, Settings settings,
               const std::vector<std::tuple<std::string, int, std::vector<int64_t>, std::string>>& tensors,
               const std::string& kernels, int cache_type, int threads) {
  std::vector<Declaration> declarations;
  for (const auto& [name, type, shape, device] : tensors)
    declarations.push_back({name, ggml_type(type), shape, device_named(device)});
  const auto function = reinterpret_cast<Forward>(forward.data(kForwardCapsule));
  const nb::gil_scoped_release released;
  new (engine) Engine(function, std::move(settings), declarations, kernels_named(kernels),
                      ggml_type(cache_type), threads);
}

bool step(Engine& engine, std::vector<std::tuple<int, std::vector<int32_t>, int64_t>> rows, bool hidden,
          Array<float> results, nb::handle should_stop) {
  std::vector<Feed> feeds;
  for (auto& [sequence, tokens, n_outputs] : rows) feeds.push_back({sequence, std::move(tokens), n_outputs});
  const nb::gil_scoped_release released;
  return engine.step(feeds, hidden, span_of(results), [should_stop] {
    const nb::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return !should_stop.is_none() && bool(nb::bool_(should_stop()));
  });
}

void bind_loading(nb::class_<Engine>& engine) {
  engine.def("demands", [](Engine& self) {
    std::vector<std::tuple<std::string, int, int64_t, bool, std::string>> rows;
    for (const Demand& d : self.demands())
      rows.emplace_back(d.name, d.type, d.row_step, d.can_borrow, name_of(d.device));
    return rows;
  });
  engine.def(
      "borrow",
      [](Engine& self, const std::string& name, Bytes data) { self.weights().borrow(name, bytes_of(data)); },
      "name"_a, "data"_a.noconvert());
  engine.def(
      "allocate", [](Engine& self, bool interleave) { self.weights().allocate(interleave); }, ReleaseGil());
  engine.def(
      "write",
      [](Engine& self, const std::string& name, int64_t first_row, const Bytes& data) {
        Workers workers(self.n_threads());
        self.weights().write(name, first_row, bytes_of(data), workers);
      },
      ReleaseGil());
  engine.def(
      "read",
      [](Engine& self, const std::string& name, int64_t first_row, int64_t n_rows, int file, int64_t offset) {
        Workers workers(self.n_threads());
        return self.weights().read(name, first_row, n_rows, file, offset, workers);
      },
      ReleaseGil());
  engine.def("lock_in_memory", [](Engine& self) { self.weights().lock_in_memory(); }, ReleaseGil());
}

void bind_sequences(nb::class_<Engine>& engine) {
  engine.def_prop_ro("is_recurrent", [](Engine& self) { return self.cache().state_size() > 0; });
  engine.def("bytes_in_use", [](Engine& self) { return self.cache().bytes_in_use(); });
  engine.def("saved_size", [](Engine& self, int64_t length) { return self.cache().saved_size(length); });
  engine.def("create", [](Engine& self) { return self.cache().create(); });
  engine.def("copy", [](Engine& self, int id) { return self.cache().copy(id); });
  engine.def("release", [](Engine& self, int id) { self.cache().release(id); });
  engine.def("length", [](Engine& self, int id) { return self.cache().sequence(id).length; });
  engine.def("trim", [](Engine& self, int id, int64_t length) { self.cache().trim(id, length); });
  engine.def(
      "erase",
      [](Engine& self, int id, int64_t first, int64_t count) { self.cache().erase(id, first, count); },
      ReleaseGil());
  engine.def(
      "save",
      [](Engine& self, int id, const Array<uint8_t>& out) {
        self.cache().save(id, std::as_writable_bytes(span_of(out)));
      },
      ReleaseGil());
  engine.def(
      "restore",
      [](Engine& self, int64_t length, const Bytes& saved) {
        return self.cache().restore(length, bytes_of(saved));
      },
      ReleaseGil());
}

}  // namespace

void bind_engine(nb::module_& module) {
  nb::class_<Engine> engine(module, "Engine");
  engine.def("__init__", construct);
  engine.def("result_width", &Engine::result_width);
  engine.def("step", step, "feeds"_a, "hidden"_a, "results"_a.noconvert(), "should_stop"_a.none());
  engine.def("take_back", &Engine::take_back);
  engine.def("trace", &Engine::trace, ReleaseGil());
  bind_loading(engine);
  bind_sequences(engine);
}

}  // namespace framework
