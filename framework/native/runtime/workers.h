// The threads that our kernels run on.
//
// ggml's threads meet at a spinning barrier after every node, so one that loses its core stalls all the
// others, hundreds of times a token. These claim tasks instead: whoever is running takes over the share of
// whoever is not, and nobody waits for a thread that holds no task.
#pragma once

#include <ggml-cpu.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "framework/graph.h"

namespace framework {

class Pool;

// Memory that one thread is about to stream through: the first `bytes` of each stream that is not null.
struct Lookahead {
  std::array<const std::byte*, 4> streams = {};
  size_t bytes = 0;
};

// The use of a pool for as long as this lives. Pools are kept for the next user, so models that take turns
// share their threads.
class FRAMEWORK_API Workers {
 public:
  static constexpr int kMaxThreads = GGML_MAX_N_THREADS;

  explicit Workers(int n_threads);
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  int count() const { return n_threads_; }

  // Calls task(i) for every i below n_tasks, on the calling thread too. Each thread starts on a run of
  // neighbouring tasks, so that it streams through memory.
  template <class Task>
  void run(int64_t n_tasks, const Task& task) {
    if (n_tasks <= 1 || n_threads_ == 1) {
      for (int64_t i = 0; i < n_tasks; ++i) task(i);
    } else {
      share(n_tasks, [](const void* what, int64_t i) { (*static_cast<const Task*>(what))(i); }, &task);
    }
  }

  // Calls task(i) for i in [first, end), in chunks worth handing to another thread. `cost` is about the
  // number of values that one call touches.
  template <class Task>
  void run_chunked(int64_t first, int64_t end, int64_t cost, const Task& task) {
    const int64_t chunk = 1 + 16384 / (cost + 1);
    run((end - first + chunk - 1) / chunk, [&](int64_t c) {
      for (int64_t i = first + c * chunk; i < end && i < first + (c + 1) * chunk; ++i) task(i);
    });
  }

  // One for each thread. After its part of the next run, a thread spends its idle moments fetching this, so
  // that memory stays busy during the small steps between two matrix products.
  void look_ahead(std::span<const Lookahead> each);

  // For the operations that are left to ggml. Its threads sleep between graphs.
  ggml_threadpool* ggml_threads();

 private:
  void share(int64_t n_tasks, void (*call)(const void*, int64_t), const void* task);

  Pool* pool_;
  int n_threads_;
};

}  // namespace framework
