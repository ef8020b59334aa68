// The CPU kernels, as a table of functions. isa.cpp is compiled once per instruction set to fill one.
//
// Each kernel adds up a result in one fixed order, so a token's values never depend on its batch. Large
// temporaries are in a `Work` that the caller lends, since a thread's stack may be as small as 128 KiB.
#pragma once

#include <ggml.h>

#include <cstddef>
#include <cstdint>

#include "framework/activation.h"

namespace framework::kernels {

// A packed matrix is a run of panels. A panel holds the file's own blocks for 16 rows, interleaved word by
// word, so that one vector load gives the same four bytes of many rows and no sum crosses lanes.
inline constexpr int kPanelRows = 16;
// A product works on two panels at once: two streams from memory, and two uses of each input.
inline constexpr int kGroupRows = 2 * kPanelRows;
// Inputs are prepared in slices of this many channels, laid out [slice][token].
inline constexpr int kSlice = 32;
// The most tokens in one product: their sums stay in the first-level cache.
inline constexpr int kTileTokens = 96;

// A group of rows times a tile of prepared inputs.
struct Multiplication {
  const std::byte* panel;
  size_t gap;  // from it to the second panel
  int n_blocks;
  const std::byte* x;
  int n_tokens;
  float* sums;  // [n_tokens][kGroupRows]
  // Cache lines that the caller will write next. They are fetched a few at a time, among the arithmetic.
  float* const* results = nullptr;
  int n_results = 0;
};

struct Product {
  int block_values;
  int block_bytes;
  int slice_bytes;
  // Up to kPanelRows rows in the file's layout become a panel, with zeros for the rest.
  void (*pack)(const std::byte* rows, size_t row_bytes, int n_rows, std::byte* panel);
  void (*unpack)(const std::byte* panel, int row, size_t row_bytes, std::byte* out);
  // One token's slices, `stride` bytes apart. Formats with the same function can share the result.
  void (*prepare)(const float* x, int64_t width, std::byte* out, size_t stride);
  void (*multiply)(const Multiplication& job);
};

// The cache is cut into pages. Within one, a head's keys are [channel][position] and its values
// [position][channel]: both products of attention then run along vectors.
inline constexpr int kPagePositions = 32;
// Pages lie in slabs, [head][page] within each, so that attention reads a head in long streams and the cache
// grows without moving its contents.
inline constexpr int kSlabPages = 8;
[[gnu::always_inline]] constexpr size_t piece_offset(size_t page, size_t head, size_t n_heads) {
  return (page / kSlabPages * n_heads + head) * kSlabPages + page % kSlabPages;
}
// Softmax is taken per segment and merged in order, whether one thread walks the segments or many do.
inline constexpr int kSegmentPositions = kSlabPages * kPagePositions;
inline constexpr int kTileQueries = 24;
inline constexpr int kMaxHeadSize = 1024;
// A partial result is a row of values, then this many floats that start with the top score and the sum.
inline constexpr int kPartialExtra = 16;

// Queries of one sequence that share a key/value head.
struct QueryTile {
  int count;
  const float* queries;  // [count][key_size], rotated and scaled
  const int* positions;  // rising
  const float* slopes;   // ALiBi, or null
  int window;
  float softcap;
  ggml_type type;
  int key_size;
  int value_size;  // a multiple of 16
  int latent_row;  // if not 0, the keys are laid out like values, in rows this long, and start with the
                   // values
  int n_heads;
  const int* pages;
  const std::byte* keys;  // the head's piece of page 0
  const std::byte* values;
  size_t key_page_bytes;
  size_t value_page_bytes;
};

struct alignas(64) AttentionWork {
  float scores[kTileQueries * kSegmentPositions];
  float expanded[kMaxHeadSize * kPagePositions];  // a page as floats
  float latents[kMaxHeadSize * kPagePositions];   // a quantised page on its way there
};

inline constexpr int kTextQueries = 32;
inline constexpr int kKeysAtOnce = 128;  // their scores stay in the first-level cache

// One head's queries at neighbouring positions of a whole text, and the keys that they see.
struct TextTile {
  int count;
  const float* queries;  // rotated and scaled
  int n_keys;
  const float *keys, *values;
  int key_size;
  int key_stride, value_stride;  // multiples of 16, with zeros after the channels. Queries are like keys
  const float* bias;             // bias[query - key] is added to a score, for a full tile of queries; or null
  float softcap;
};

struct alignas(64) TextWork {
  float scores[kKeysAtOnce * kTextQueries];
  float columns[kMaxHeadSize * kTextQueries];
};

inline constexpr int kMaxTaps = 16;
inline constexpr int kBandChannels = 256;

// Up to a band of channels of one sequence. A state is the last inputs, [n_taps - 1][channel]. Strides count
// floats.
struct Convolution {
  int n_taps, width;
  int64_t count;
  const float *weight, *bias;  // [channel][tap]; the bias may be null
  Activation activation;
  const float* x;
  int64_t x_stride;
  const float* before;
  float* after;
  int64_t state_stride;
  float* out;
  int64_t out_stride;
};

inline constexpr int kMaxStateKeys = 1024;

struct Gate {
  float decay, rate;
};

// One head of one sequence, whose state S is [key_size][value_size]. For each token:
//   S = decay * S;  S += rate * k ⊗ (v, less kᵀS if it `corrects`);  out = scale * qᵀS + skip * v
struct HeadScan {
  int key_size, value_size;
  int64_t count;
  const float* before;
  float* after;
  float* out;
  int64_t out_stride;
  const float *q = nullptr, *k = nullptr, *v = nullptr;
  int64_t key_stride = 0, value_stride = 0;
  const Gate* gates = nullptr;
  bool corrects = false;
  float scale = 1, skip = 0;
};

struct alignas(64) ScanWork {
  static constexpr int kMaxColumns = 64;
  float state[kMaxStateKeys * kMaxColumns];
};

// Each run of `size` channels on its own: layer norm if `centre`, else RMS norm.
struct Norm {
  int64_t width, size;
  const float *weight, *bias;  // may be null
  bool is_wide;                // they have a value for each channel, not for each place in a run
  bool centre;
  float epsilon;
};

struct Kernels {
  const char* name;
  // Null for a type that is left to ggml. With `keeps_floats`, unquantised weights get their inputs in F32.
  const Product* (*product)(ggml_type type, bool keeps_floats);
  // x = activation(x), times `factor` unless that is null.
  void (*activate)(Activation activation, float* x, const float* factor, int64_t count);
  void (*normalise)(const Norm& job, const float* x, float* out);
  void (*attend)(const QueryTile& tile, int segment, float* partials, AttentionWork& work);
  void (*merge)(const float* partials, int count, int value_size, float* totals);
  void (*convolve)(const Convolution& job);
  void (*scan_head)(const HeadScan& job, ScanWork& work);
  // out: [count][value_stride]. It may be where the queries are.
  void (*attend_text)(const TextTile& tile, float* out, TextWork& work);
};

}  // namespace framework::kernels
