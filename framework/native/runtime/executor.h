// Allocates a graph and computes it.
#pragma once

#include <chrono>
#include <unordered_map>

#include "runtime/builder.h"
#include "runtime/throttle.h"

namespace framework {

// Asked now and then, on the calling thread, whether to give up.
using ShouldStop = std::function<bool()>;

class Executor {
 public:
  Executor(const std::vector<Device>& devices, size_t capacity);

  // Throws if the graph has an operation that ggml would abort on.
  void check(const Builder& program) const;
  // With devices, before load(), which would crash on a full one. It spoils the graph, so give it a twin.
  void reserve(Builder& twin);
  // Replaces the graph loaded before.
  void load(Builder& program);
  // False if it was stopped.
  bool run(Workers& workers, const ShouldStop& should_stop);

 private:
  // Nodes that ggml computes on the CPU in one go. Ours bring their own threads, so ggml runs them on one; it
  // gets its own threads for stretches of large stock nodes.
  struct Stretch {
    bool on_ggml_threads;
    const ggml_tensor* last;
  };

  void assign(Builder& program);
  void use_ggml_threads(bool wanted);
  bool must_abort();

  ggml_backend_ptr cpu_;
  std::unordered_map<Device, ggml_backend_ptr> devices_;
  ggml_backend_sched_ptr scheduler_;
  Builder* program_ = nullptr;
  std::vector<Stretch> stretches_;
  std::vector<std::byte> staging_;
  Throttle throttle_;

  // While running.
  int n_ggml_threads_ = 1;
  size_t stretch_ = 0;
  Workers* workers_ = nullptr;
  const ShouldStop* should_stop_ = nullptr;
  std::chrono::steady_clock::time_point next_poll_;
};

}  // namespace framework
