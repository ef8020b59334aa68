#include "runtime/blanking.h"

#include <ranges>

namespace framework {
namespace {

// Cells [first, end), where `end` begins a page.
void blank(const PagedTensor& tensor, int64_t first, int64_t end) {
  ggml_tensor* matrix = tensor.matrix();
  if (!matrix) return;  // our kernels read no hidden cell
  const size_t cell = matrix->nb[1];
  // Vulkan fills whole words.
  if (first * cell % 4)
    ggml_backend_tensor_set(matrix, std::vector<std::byte>(cell).data(), first++ * cell, cell);
  if (first < end) ggml_backend_tensor_memset(matrix, 0, first * cell, (end - first) * cell);
}

// From the cell after `last` to the end of its page, and the free pages from there to `end_page`.
void blank_after(WindowPool& pool, int writer, int64_t last, int end_page) {
  const int page = last / kPagePositions;
  const auto is_stale = [&](int each) { return pool.holds_others(each, writer); };
  if (std::ranges::none_of(std::views::iota(page, end_page), is_stale)) return;
  // A device is slow to answer, so the free pages that are handed out next are done in the same request.
  for (int next = end_page; next <= page + kernels::kSlabPages && pool.is_free(next); ++next) {
    if (is_stale(next)) end_page = next + 1;
  }
  for (const PagedTensor* tensor : pool.tensors())
    blank(*tensor, last + 1, int64_t(end_page) * kPagePositions);
  pool.writers[page] = writer;
  std::fill(pool.writers.begin() + page + 1, pool.writers.begin() + end_page, kNoWriter);
}

}  // namespace

void blank_hidden_cells(const Batch& batch, std::span<const SpanGroup> groups, Cache& cache) {
  for (size_t p = 0; p < batch.cells.size(); ++p) {
    WindowPool& pool = cache.pools()[p];
    // When the pool grows, this becomes a page like any other.
    if (batch.n_padding) pool.note_writer(pool.spare(), kAnyWriter);
    for (const SpanGroup& group : groups) {
      const auto [n_pages, run] = group.pages[p];
      for (const auto& [sequence, first, count] : batch.spans_of(group)) {
        const int64_t last = batch.cells[p][first + count - 1];
        blank_after(pool, sequence->id, last, run == kNoPage ? last / kPagePositions + 1 : run + n_pages);
      }
    }
  }
}

}  // namespace framework
