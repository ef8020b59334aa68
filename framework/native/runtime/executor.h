// Allocates a graph and computes it.
#pragma once

#include <chrono>
#include <unordered_map>

#include "runtime/activations.h"
#include "runtime/builder.h"
#include "runtime/throttle.h"
#include "runtime/wiring.h"

namespace framework {

// Asked now and then, on the calling thread, whether to give up.
using ShouldStop = std::function<bool()>;

// Executors share these, and with them what a device keeps: its streams, its scratch memory, its recordings.
std::vector<ggml_backend_ptr> start_backends(const std::vector<Device>& devices);

class Executor {
 public:
  Executor(std::span<const ggml_backend_ptr> backends, size_t capacity);

  // The tensors that a graph may have.
  size_t capacity() const { return capacity_; }
  // What it holds for the results of nodes, on all devices and the host.
  size_t bytes() const;
  // Throws if the graph has an operation that ggml would abort on.
  void check(const Builder& program) const;
  // load() would crash where memory runs out, so a shape that is not known to fit is reserved first.
  bool fits(const Shape& shape) const { return std::ranges::find(fitting_, shape) != fitting_.end(); }
  void reserve(Builder& program);
  // Replaces the graph loaded before.
  void load(Builder& program);
  // False if it was stopped.
  bool run(Workers& workers, const ShouldStop& should_stop);
  // Of the loaded graph: its parts on one device each, and what a run copies between them.
  int n_splits() const { return ggml_backend_sched_get_n_splits(scheduler_.get()); }
  Traffic traffic() const { return traffic_; }

 private:
  // Nodes that ggml computes on the CPU in one go. Ours bring their own threads, so ggml runs them on one; it
  // gets its own threads for stretches of large stock nodes.
  struct Stretch {
    bool on_ggml_threads;
    const ggml_tensor* last;
  };

  bool places_activations(const Builder& program) const {
    return devices_.empty() && program.resources.kernels;
  }
  void assign(Builder& program);
  void use_ggml_threads(bool wanted);
  bool must_abort();

  size_t capacity_;
  ggml_backend_ptr cpu_;
  std::unordered_map<Device, ggml_backend_t> devices_;
  std::vector<ggml_backend_t> backends_;  // the CPU last
  std::vector<ggml_backend_buffer_type_t> memories_;
  ggml_backend_sched_ptr scheduler_;
  std::deque<Shape> fitting_;
  Activations activations_;
  Builder* program_ = nullptr;
  std::vector<Stretch> stretches_;
  std::vector<std::byte> staging_;
  Throttle throttle_;
  Traffic traffic_;

  // While running.
  int n_ggml_threads_ = 1;
  size_t stretch_ = 0;
  Workers* workers_ = nullptr;
  const ShouldStop* should_stop_ = nullptr;
  std::chrono::steady_clock::time_point next_poll_;
};

}  // namespace framework
