#include "runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "runtime/system.h"

namespace framework {

Memory::Memory(size_t size, bool huge_pages) {
  if (size == 0) return;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw OutOfMemory();
  pages_ = {static_cast<std::byte*>(pages), Unmap{size}};
  system::choose_huge_pages(pages, size, huge_pages);
}

void Memory::resize(size_t new_size) {
  if (void* moved = pages_ && new_size > 0 ? system::remap(data(), size(), new_size) : nullptr) {
    pages_.release();
    pages_ = {static_cast<std::byte*>(moved), Unmap{new_size}};
    return;
  }
  Memory other(new_size);
  std::copy_n(data(), std::min(size(), new_size), other.data());
  *this = std::move(other);
}

void Memory::give_back(std::byte* first, size_t size) const {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t start = round_up(first - data(), page), end = (first + size - data()) / page * page;
  if (start < end) system::discard(data() + start, end - start);
}

void require_memory(size_t size) {
  constexpr size_t kHeapGrowth = 4 << 20;  // what malloc may ask for beyond the request
  const Memory trial(size + kHeapGrowth);
}

void Memory::interleave() const {
  if (!system::interleave(data(), size())) {
    throw Error(std::string("cannot spread the weights over the NUMA nodes (") + std::strerror(errno) +
                "); load without numa");
  }
}

void Memory::Unmap::operator()(std::byte* pages) const { munmap(pages, size); }

ggml_backend_buffer_ptr place(ggml_tensor* tensor, void* data) {
  ggml_backend_buffer_ptr buffer(ggml_backend_cpu_buffer_from_ptr(data, ggml_nbytes(tensor)));
  ggml_backend_tensor_alloc(buffer.get(), tensor, data);
  return buffer;
}

ggml_context_ptr new_context(size_t n_tensors) {
  const size_t size = n_tensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(n_tensors, false);
  require_memory(size);
  return ggml_context_ptr(ggml_init({.mem_size = size, .mem_buffer = nullptr, .no_alloc = true}));
}

}  // namespace framework
