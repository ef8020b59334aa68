#include "runtime/engine.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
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
using Ids = Array<const int32_t>;

const kernels::Kernels* kernels_named(const std::string& name) {
  for (const kernels::Kernels* set : kernels::available()) {
    if (name == set->name) return set;
  }
  return nullptr;
}

void construct(Engine* engine, nb::capsule forward, Settings settings,
               const std::vector<std::tuple<std::string, int, std::vector<int64_t>, std::string>>& tensors,
               const std::string& kernels, int cache_type, int threads, Engine* target,
               std::map<std::string, std::string> shared, bool shares_cache) {
  std::vector<Declaration> declarations;
  for (const auto& [name, type, shape, device] : tensors)
    declarations.push_back({name, ggml_type(type), shape, device_named(device)});
  const auto function = reinterpret_cast<Forward>(forward.data(kForwardCapsule));
  if (!target && (shares_cache || !shared.empty())) throw Error("only a draft shares weights or a cache");
  const WithoutGil released;
  new (engine) Engine(function, std::move(settings), declarations, kernels_named(kernels),
                      ggml_type(cache_type), threads, {target, std::move(shared), shares_cache});
}

ShouldStop asking(nb::handle should_stop, const WithoutGil& released) {
  return [should_stop, &released] {
    return released.with_gil([&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (should_stop.is_none()) return false;
      // Python's own call, since nanobind's may not be unwound.
      const nb::object answer = nb::steal(PyObject_CallNoArgs(should_stop.ptr()));
      if (!answer.is_valid()) throw nb::python_error();
      return bool(nb::bool_(answer));
    });
  };
}

bool step(Engine& engine, std::vector<std::tuple<int, std::vector<int32_t>, int64_t>> rows,
          Array<float> logits, std::vector<int64_t> n_hidden, Array<float> hidden, nb::handle should_stop,
          const std::optional<Array<const float>>& given_states, std::vector<int64_t> n_best) {
  std::vector<Feed> feeds;
  n_hidden.resize(rows.size()), n_best.resize(rows.size());
  for (auto& [sequence, tokens, n_logits] : rows)
    feeds.push_back({sequence, std::move(tokens), n_logits, n_hidden[feeds.size()], n_best[feeds.size()]});
  const WithoutGil released;
  return engine.step(feeds, span_of(logits), span_of(hidden), asking(should_stop, released),
                     given_states ? span_of(*given_states) : std::span<const float>());
}

bool encode(Engine& engine, Ids tokens, Ids segments, Ids lengths, Array<float> hidden,
            nb::handle should_stop) {
  const WithoutGil released;
  return engine.encode({span_of(tokens), span_of(segments), span_of(lengths)}, span_of(hidden),
                       asking(should_stop, released));
}

void bind_loading(nb::class_<Engine>& engine) {
  engine.def("demands", [](Engine& self) {
    std::vector<std::tuple<std::string, int, int64_t, bool, std::string>> rows;
    for (const Demand& d : self.demands())
      rows.emplace_back(d.name, d.type, d.row_step, d.is_unpacked, name_of(d.device));
    return rows;
  });
  engine.def("borrow", [](Engine& self, const std::string& name, int file, int64_t offset) {
    return self.weights().borrow(name, file, offset);
  });
  engine.def("guard_borrowed", [](Engine& self) { return self.weights().guard_borrowed(); });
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
  engine.def(
      "round_from",
      [](Engine& self, Engine& target, const std::string& source, const std::string& name, int64_t first_row,
         int64_t n_rows) {
        Workers workers(self.n_threads());
        self.weights().round_from(target.weights().find(source), name, first_row, n_rows, workers);
      },
      ReleaseGil());
  engine.def("offload_from", [](Engine& self, int64_t n_tokens) { self.offload().least_tokens = n_tokens; });
  engine.def("lock_in_memory", [](Engine& self) { self.weights().lock_in_memory(); }, ReleaseGil());
}

// Binds a method of the cache as one of the engine.
template <class Result, class... Arguments>
auto of_cache(Result (Cache::*method)(Arguments...)) {
  return [method](Engine& self, Arguments... arguments) { return (self.cache().*method)(arguments...); };
}

void bind_memory(nb::class_<Engine>& engine) {
  engine.def("page_costs", [](Engine& self) {
    std::vector<std::tuple<int, std::string, size_t>> rows;
    for (const auto& [window, device, bytes] : self.cache().page_costs())
      rows.emplace_back(window, name_of(device), bytes);
    return rows;
  });
  engine.def("set_budget", of_cache(&Cache::set_budget));
  engine.def("usage", [](Engine& self) {
    const Cache& cache = self.cache();
    return std::tuple(cache.bytes_in_use(), cache.bytes_resident(), cache.bytes_mapped());
  });
  engine.def("bytes_held",
             [](Engine& self, const std::vector<int>& ids) { return self.cache().bytes_held(ids); });
  engine.def("give_back", of_cache(&Cache::give_back), ReleaseGil());
}

void bind_sequences(nb::class_<Engine>& engine) {
  engine.def("commit", of_cache(&Cache::commit));
  engine.def("expect_guesses", of_cache(&Cache::expect_guesses));
  engine.def("expect_copies", of_cache(&Cache::expect_copies));
  engine.def("copy_earlier", of_cache(&Cache::copy_earlier));
  engine.def("branch", of_cache(&Cache::branch));
  engine.def("create", of_cache(&Cache::create));
  engine.def("copy", of_cache(&Cache::copy));
  engine.def("release", of_cache(&Cache::release));
  engine.def("length", [](Engine& self, int id) { return self.cache().sequence(id).length; });
  engine.def("earliest", of_cache(&Cache::earliest));
  engine.def("trim", of_cache(&Cache::trim));
  engine.def("erase", of_cache(&Cache::erase), ReleaseGil());
  engine.def("part_sizes",
             [](Engine& self, int64_t length, bool whole) { return self.cache().part_sizes(length, whole); });
  engine.def(
      "save_part",
      [](Engine& self, int id, size_t part, const Array<uint8_t>& out) {
        self.cache().save_part(id, part, std::as_writable_bytes(span_of(out)));
      },
      ReleaseGil());
  engine.def("create_to_restore", of_cache(&Cache::create_to_restore), ReleaseGil());
  engine.def(
      "restore_part",
      [](Engine& self, int id, size_t part, const Bytes& saved) {
        self.cache().restore_part(id, part, bytes_of(saved));
      },
      ReleaseGil());
}

}  // namespace

void bind_engine(nb::module_& module) {
  module.attr("PAGE_POSITIONS") = kPagePositions;
  module.attr("KEPT_GRAPH_BYTES") = kKeptGraphBytes;
  nb::class_<Engine> engine(module, "Engine");
  engine.def("__init__", construct, "forward"_a, "settings"_a, "tensors"_a, "kernels"_a, "cache_type"_a,
             "threads"_a, "target"_a.none() = nb::none(), "shared"_a = nb::dict(), "shares_cache"_a = false,
             nb::keep_alive<1, 8>());
  engine.def("is_exact", &Engine::is_exact);
  engine.def("output_bytes", &Engine::output_bytes);
  engine.def("keep_small_graphs", &Engine::keep_small_graphs);
  engine.def("counts", [](Engine& self) {
    const Counts& counts = self.counts();
    return std::tuple(counts.graphs_built, counts.n_splits, counts.bytes_sent, counts.bytes_read);
  });
  engine.def("n_vocab", &Engine::n_vocab);
  engine.def("width", &Engine::width);
  engine.def("step", step, "feeds"_a, "logits"_a.noconvert(), "n_hidden"_a, "hidden"_a.noconvert(),
             "should_stop"_a.none(), "given_states"_a = nb::none(), "n_best"_a = nb::tuple());
  engine.def("is_encoder", &Engine::is_encoder);
  engine.def("encode", encode, "tokens"_a, "segments"_a, "lengths"_a, "hidden"_a.noconvert(),
             "should_stop"_a.none());
  engine.def("trace", &Engine::trace, ReleaseGil());
  bind_loading(engine);
  bind_memory(engine);
  bind_sequences(engine);
}

}  // namespace framework
