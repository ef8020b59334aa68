// The step being computed, and the part of it that decides a graph.
#pragma once

#include "runtime/cache.h"

namespace framework {

// Neighbouring spans with about as long a past, which ggml's operations take together, as a grid of slots
// [n_tokens, n_spans]. Where it is padded, a slot without a token of its own repeats one that has.
struct SpanGroup {
  struct Pages {
    int count;  // for each sequence, padded
    int run;    // the first, if they follow one another in the pool and need no gathering; else kNoPage

    bool operator==(const Pages&) const = default;
  };
  int index;  // among the groups
  int64_t n_spans;
  int64_t first_row, n_tokens;  // of each span
  int64_t n_earlier_states;     // that each keeps
  std::vector<Pages> pages;     // in each pool

  int64_t n_slots() const { return n_tokens * n_spans; }
  bool operator==(const SpanGroup&) const = default;
};

// Graphs outlive steps, so operations look here when they run.
struct Batch {
  struct Span {
    Sequence* sequence;    // in an encoder, one that holds nothing
    int64_t first, count;  // rows of the batch
  };
  // A token of a trunk, whose keys and values a branch keeps too.
  struct Borrowed {
    int64_t row;
    const Sequence* branch;
  };
  std::vector<Span> spans;
  std::vector<Borrowed> borrowed;
  std::vector<int32_t> tokens, positions;
  std::vector<int32_t> ends;                // only in an encoder: each text's first and last rows, rising
  std::vector<int32_t> segments;            // only in an encoder
  std::span<const float> given_states;      // a row for each token, if the model reads them
  std::vector<std::vector<int64_t>> cells;  // where each token is kept, in each pool
  std::vector<int32_t> logit_rows, hidden_rows;  // those whose results are wanted, rising
  int64_t first_output = 0;                      // the earliest of them
  bool joins_cache = true;                       // otherwise its tokens only look at what is there
  int64_t n_padding = 0;                         // last rows that are in no span, and repeat the last token
  std::vector<std::span<const Span>> grouped;    // the spans of each group

  int last_seen(int64_t token) const { return positions[token] - !joins_cache; }
  std::span<const Span> spans_of(const SpanGroup& group) const { return grouped[group.index]; }
  const Span& span_at(const SpanGroup& group, size_t column) const {
    return spans_of(group)[std::min(column, spans_of(group).size() - 1)];
  }
  int64_t row_at(const SpanGroup& group, int64_t slot) const {
    const Span& span = span_at(group, slot / group.n_tokens);
    return span.first + std::min(slot % group.n_tokens, span.count - 1);
  }
};

// Steps of the same shape share a graph. Our kernels read the cache through the batch, so with them there are
// no `groups` or `cache_moves`, and one graph serves every generated token. ggml's attention needs a new one
// as the pages grow in number.
struct Shape {
  int64_t n_tokens = 0, n_logits = 0, n_hidden = 0;
  bool traced = false;
  std::vector<SpanGroup> groups = {};
  bool is_ragged = false;  // the groups' slots are not the batch's rows in order
  int cache_moves = 0;
  int64_t n_vocab = 0;       // if not 0, logits are wanted only for so many first tokens
  int64_t n_candidates = 0;  // if not 0, so many of each row's best logits are picked out

  bool operator==(const Shape&) const = default;
};

}  // namespace framework
