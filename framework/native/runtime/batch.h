// The step being computed, and the part of it that decides a graph.
#pragma once

#include "runtime/cache.h"

namespace framework {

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

  int last_seen(int64_t token) const { return positions[token] - !joins_cache; }
};

// Neighbouring spans with as many tokens and about as long a past, which ggml's operations take together.
struct SpanGroup {
  struct Pages {
    int count;  // for each sequence, padded
    int run;    // the first, if they follow one another in the pool and need no gathering; else kNoPage

    bool operator==(const Pages&) const = default;
  };
  int64_t first_span, n_spans;
  int64_t first_row, n_tokens;  // of each span
  int64_t n_earlier_states;     // that each keeps
  std::vector<Pages> pages;     // in each pool

  bool operator==(const SpanGroup&) const = default;
};

std::vector<SpanGroup> group_spans(const Batch& batch, const Cache& cache);

// Steps of the same shape share a graph. Our kernels read the cache through the batch, so with them there are
// no `groups` or `cache_moves`, and one graph serves every generated token. ggml's attention needs a new one
// for every slab of pages.
struct Shape {
  int64_t n_tokens = 0, n_logits = 0, n_hidden = 0;
  bool traced = false;
  std::vector<SpanGroup> groups = {};
  int cache_moves = 0;
  int64_t n_vocab = 0;  // if not 0, logits are wanted only for so many first tokens

  bool operator==(const Shape&) const = default;
};

}  // namespace framework
