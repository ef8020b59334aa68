#include "runtime/batch.h"

#include <bit>

namespace framework {
namespace {

using kernels::kSlabPages;

// A group is padded to its longest, so this keeps the padding under half.
int length_class(const Batch::Span& span) {
  return std::bit_width(uint64_t(span.sequence->length + span.count - 1) / (kSlabPages * kPagePositions));
}

SpanGroup::Pages pages_of(std::span<const Batch::Span> spans, size_t index, const PagePool& pool) {
  size_t most = 0;
  for (const auto& span : spans) {
    const PageList& list = span.sequence->lists[index];
    most = std::max(most, list.pages.size() - list.first);
  }
  // Whole slabs are the padding that ggml's attention likes.
  const int count = round_up(most, kSlabPages);
  const PageList& list = spans[0].sequence->lists[index];
  const auto pages = std::span(list.pages).subspan(list.first);
  const bool is_run =
      spans.size() == 1 && pages[0] + count <= pool.capacity() &&
      std::ranges::adjacent_find(pages, [](int a, int b) { return b != a + 1; }) == pages.end();
  return {count, is_run ? pages[0] : kNoPage};
}

}  // namespace

std::vector<SpanGroup> group_spans(const Batch& batch, const Cache& cache) {
  std::vector<SpanGroup> groups;
  const auto& spans = batch.spans;
  const auto n_earlier = [&](size_t i) { return int64_t(spans[i].sequence->earlier_states.size()); };
  for (size_t first = 0, end; first < spans.size(); first = end) {
    for (end = first + 1; end < spans.size() && spans[end].count == spans[first].count; ++end) {
      if (n_earlier(end) != n_earlier(first)) break;
      if (!cache.pools().empty() && length_class(spans[end]) != length_class(spans[first])) break;
    }
    groups.push_back(
        {int64_t(first), int64_t(end - first), spans[first].first, spans[first].count, n_earlier(first), {}});
    for (size_t p = 0; p < cache.pools().size(); ++p) {
      groups.back().pages.push_back(
          pages_of(std::span(spans).subspan(first, end - first), p, cache.pools()[p]));
    }
  }
  return groups;
}

}  // namespace framework
