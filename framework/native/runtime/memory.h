#pragma once

#include <ggml-cpp.h>

#include <cstddef>
#include <memory>

#include "framework/graph.h"

namespace framework {

// The system, a device or the cache's budget has no room. The work may succeed once something is freed.
struct FRAMEWORK_API OutOfMemory : Error {
  explicit OutOfMemory(const std::string& message =
                           "out of memory; try a smaller model, a shorter context or a smaller batch_size")
      : Error(message) {}
};

// Zeroed pages straight from the system: resident only once touched, and given back at once when destroyed.
class FRAMEWORK_API Memory {
 public:
  Memory() = default;
  explicit Memory(size_t size, bool huge_pages = false);

  // Keeps the contents, which may move, without touching them.
  void resize(size_t size);
  // The system takes back the whole pages within this part, whose contents are lost.
  void give_back(std::byte* first, size_t size) const;
  // Deals the pages that are not yet touched out to all NUMA nodes in turn.
  void interleave() const;

  std::byte* data() const { return pages_.get(); }
  size_t size() const { return pages_ ? pages_.get_deleter().size : 0; }

 private:
  struct Unmap {
    size_t size;
    void operator()(std::byte* pages) const;
  };
  std::unique_ptr<std::byte, Unmap> pages_;
};

// Temporaries that are too large for a small stack. Each thread has its own, from its first use until it
// ends.
template <class Work>
Work& thread_work() {
  thread_local const Memory memory(sizeof(Work));
  return *reinterpret_cast<Work*>(memory.data());
}

// Throws unless the system has this much to give. ggml aborts when its own small requests fail.
void require_memory(size_t size);

// Points a tensor at host memory that outlives the returned buffer.
ggml_backend_buffer_ptr place(ggml_tensor* tensor, void* data);

// A context with room to describe `n_tensors` and a graph of them, and none for their data.
ggml_context_ptr new_context(size_t n_tensors);

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace framework
