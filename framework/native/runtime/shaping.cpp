#include "runtime/shaping.h"

#include <bit>

namespace framework {
namespace {

using kernels::kSlabPages;
using Spans = std::span<const Batch::Span>;

// The next number with no more than so many significant bits.
int64_t rounded(int64_t count, int n_bits) {
  return round_up(count, int64_t(1) << std::max(int(std::bit_width(uint64_t(count))) - n_bits, 0));
}

// 1, 2, 4, 6, 8, 12, 16, 24, ...
int64_t padded_count(int64_t count) { return count == 3 ? 4 : rounded(count, 2); }

int64_t n_slabs(const Batch::Span& span) {
  return ceil_div(span.sequence->length + span.count, kSlabPages * kPagePositions);
}

// A group is padded to its longest, so this keeps the padding under half.
int length_class(const Batch::Span& span) { return std::bit_width(uint64_t(n_slabs(span) - 1)); }

bool are_about_as_long(Spans spans) {
  int64_t most = 0, total = 0;
  for (const auto& span : spans) most = std::max(most, n_slabs(span)), total += n_slabs(span);
  return most * int64_t(spans.size()) <= 2 * total;
}

int64_t n_earlier(const Batch::Span& span) { return span.sequence->earlier_states.size(); }

std::vector<Spans> divide(Spans spans, const Cache& cache, bool padded) {
  const bool by_length = !cache.pools().empty() && !(padded && are_about_as_long(spans));
  const auto differ = [&](const Batch::Span& a, const Batch::Span& b) {
    return (!padded && (a.count != b.count || n_earlier(a) != n_earlier(b))) ||
           (by_length && length_class(a) != length_class(b));
  };
  std::vector<Spans> parts;
  for (; !spans.empty(); spans = spans.subspan(parts.back().size())) {
    const auto last = std::ranges::adjacent_find(spans, differ);
    parts.emplace_back(spans.begin(), last == spans.end() ? last : last + 1);
  }
  return parts;
}

SpanGroup::Pages pages_of(Spans spans, size_t index, const PagePool& pool, bool padded) {
  size_t most = 0;
  for (const auto& span : spans) {
    const PageList& list = span.sequence->lists[index];
    most = std::max(most, list.pages.size() - list.first);
  }
  // Whole slabs are the padding that ggml's attention likes.
  const int64_t slabs = ceil_div(most, kSlabPages);
  const int count = kSlabPages * (padded ? rounded(slabs, 4) : slabs);
  const PageList& list = spans[0].sequence->lists[index];
  const auto pages = std::span(list.pages).subspan(list.first);
  bool is_run = spans.size() == 1;
  // It must not end in another sequence's pages.
  for (int i = 1; is_run && i < count; ++i)
    is_run = size_t(i) < pages.size() ? pages[i] == pages[0] + i : pool.is_free(pages[0] + i);
  return {count, is_run ? pages[0] : kNoPage};
}

void group_spans(Batch& batch, const Cache& cache, bool padded, Shape& shape) {
  batch.grouped = divide(batch.spans, cache, padded);
  shape.is_ragged = padded && batch.spans.size() > 1 &&
                    (batch.grouped.size() > 1 || batch.spans.size() < batch.tokens.size());
  shape.cache_moves = cache.moves();
  for (int64_t first_row = 0; const Spans spans : batch.grouped) {
    SpanGroup group = {int(shape.groups.size()),
                       int64_t(spans.size()),
                       first_row,
                       std::ranges::max(spans, {}, &Batch::Span::count).count,
                       n_earlier(spans[0]),
                       {}};
    if (padded) {
      group.n_spans = padded_count(group.n_spans);
      // Only attention and recurrences see a ragged group's empty slots, so fewer sizes will do.
      group.n_tokens = shape.is_ragged ? rounded(group.n_tokens, 1) : padded_count(group.n_tokens);
      group.n_earlier_states = cache.is_recurrent() ? group.n_tokens - 1 : 0;
    }
    for (size_t p = 0; p < cache.pools().size(); ++p)
      group.pages.push_back(pages_of(spans, p, cache.pools()[p], padded));
    first_row += group.n_slots();
    shape.groups.push_back(std::move(group));
  }
}

void pad_rows(Batch& batch, const Cache& cache) {
  const size_t n_real = batch.tokens.size(), n_rows = padded_count(n_real);
  batch.n_padding = n_rows - n_real;
  for (auto* each : {&batch.tokens, &batch.positions, &batch.logit_rows, &batch.hidden_rows}) {
    if (each->size() == n_real) each->resize(n_rows, int32_t(each->back()));
  }
  for (size_t p = 0; p < batch.cells.size(); ++p)
    batch.cells[p].resize(n_rows, int64_t(cache.pools()[p].spare()) * kPagePositions);
}

}  // namespace

bool can_pad(const Batch& batch, const Cache& cache) {
  constexpr size_t kMostTokens = 32;  // unless each is of another sequence
  const size_t n_tokens = batch.tokens.size();
  const auto is_one_or_all = [&](const auto& rows) { return rows.size() <= 1 || rows.size() == n_tokens; };
  // A recurrence can leave out padding only where it takes a token at a time, as it does guesses.
  const auto is_stepwise = [](const Batch::Span& span) { return n_earlier(span) == span.count - 1; };
  return n_tokens <= std::max(kMostTokens, batch.spans.size()) && batch.given_states.empty() &&
         is_one_or_all(batch.logit_rows) && is_one_or_all(batch.hidden_rows) &&
         (!cache.is_recurrent() || std::ranges::all_of(batch.spans, is_stepwise));
}

void shape_batch(Batch& batch, const Cache& cache, bool grouped, bool padded, Shape& shape) {
  if (grouped) group_spans(batch, cache, padded, shape);
  if (padded) pad_rows(batch, cache);
  shape.n_tokens = batch.tokens.size();
  shape.n_logits = batch.logit_rows.size(), shape.n_hidden = batch.hidden_rows.size();
}

}  // namespace framework
