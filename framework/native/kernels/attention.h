// Attention over one segment of a paged cache. Keys and values are read once for all the queries of a tile.
#pragma once

#include "kernels/tile.h"

namespace framework::kernels {
namespace {

constexpr float kMasked = -__builtin_inff();
constexpr size_t kBytesAhead = 8 << 10;  // many more would leave the first-level cache before their turn
constexpr int kQ8Values = 32, kQ8Bytes = 34;

// Q8_0 keys: [channel][position] quants, then [block][position] scales.
void expand_keys(const std::byte* page, int size, float* out) {
  const std::byte* scales = page + size * kPagePositions;
  for (int channel = 0; channel < size; ++channel) {
    UNROLL for (int at = 0; at < kPagePositions; at += kLanes) {
      const Floats scale = Half::read(scales + 2 * (channel / kQ8Values * kPagePositions + at));
      const int i = channel * kPagePositions + at;
      store(out + i, load_bytes(page + i) * scale);
    }
  }
}

// Q8_0 values are ggml's own blocks.
void expand_values(const std::byte* page, int count, float* out) {
  for (const float* end = out + count; out < end; out += kQ8Values, page += kQ8Bytes) {
    const float scale = to_float(load<uint16_t>(page));
    UNROLL for (int i = 0; i < kQ8Values; i += kLanes) store(out + i, load_bytes(page + 2 + i) * scale);
  }
}

// A latent's [position][channel] as keys: [channel][position].
template <class Element>
void transpose_page(const std::byte* page, ptrdiff_t ahead, int row, float* out) {
  for (int position = 0; position < kPagePositions; position += kLanes) {
    for (int channel = 0; channel < row; channel += kLanes) {
      Floats square[kLanes];
      UNROLL for (int i = 0; i < kLanes; ++i) {
        const std::byte* from = page + ((position + i) * row + channel) * Element::kBytes;
        __builtin_prefetch(from + ahead);
        square[i] = Element::read(from);
      }
      transpose(square);
      UNROLL for (int i = 0; i < kLanes; ++i)
          store(out + (channel + i) * kPagePositions + position, square[i]);
    }
  }
}

void expand_latent(ggml_type type, const std::byte* page, const std::byte* next, int row,
                   AttentionWork& work) {
  float* const out = work.expanded;
  if (type == GGML_TYPE_F16) return transpose_page<Half>(page, next - page, row, out);
  if (type == GGML_TYPE_F32) return transpose_page<Single>(page, next - page, row, out);
  expand_values(page, row * kPagePositions, work.latents);
  transpose_page<Single>(reinterpret_cast<const std::byte*>(work.latents), 0, row, out);
}

// out[rows][columns] (+)= left · page, whose rows are `width` long. `next` is prefetched from start
// to end, because memory is slower to supply it a column at a time.
template <class Element>
void multiply_page(const float* left, int64_t left_stride, int rows, const std::byte* page,
                   const std::byte* next, int depth, int width, int columns, float* out, int64_t out_stride,
                   bool add) {
  constexpr int kColumns = kTileVectors * kLanes;
  Tile tile = {.left = left,
               .left_stride = left_stride,
               .right = page,
               .right_stride = size_t(width) * Element::kBytes,
               .vector_gap = kLanes * Element::kBytes,
               .depth = depth,
               .out = out,
               .out_stride = out_stride,
               .add = add,
               .upcoming = next,
               .upcoming_stride = kColumns * Element::kBytes};
  for (; columns >= kColumns; columns -= kColumns) {
    multiply_tile<Element, kTileVectors>(tile, rows);
    tile.right += kColumns * Element::kBytes;
    tile.out += kColumns;
    tile.upcoming += depth * tile.upcoming_stride;
  }
  if (kColumns > 16 && columns > 0) multiply_tile<Element, 1>(tile, rows);
}

// Turns scores[begin, end), of which a query sees [first, last], into weights. `stats` gets the top and the
// sum.
INLINE void softmax(float* scores, int begin, int end, int first, int last, float slope, float* stats) {
  Floats tops = splat(kMasked), sums = {};
  for (int i = begin; i < end; i += kLanes) {
    Floats score = load<Floats>(scores + i);
    if (slope != 0 || i < first || i + kLanes - 1 > last) {
      const Ints at = lane_numbers() + i;
      const Ints is_seen = (at >= first) & (at <= last);
      score = is_seen ? fma(to_floats(at - last), splat(slope), score) : splat(kMasked);
      store(scores + i, score);
    }
    tops = max(tops, score);
  }
  const float top = stats[0] = max_of(tops);
  const auto weigh = [&]<int kCount>(float* at) INLINED {
    Floats weights[kCount];
    UNROLL for (int v = 0; v < kCount; ++v) weights[v] =
        load<Floats>(at + v * kLanes) - (top == kMasked ? 0 : top);
    exponentiate(weights);
    UNROLL for (int v = 0; v < kCount; ++v) store(at + v * kLanes, weights[v]), sums += weights[v];
  };
  int i = begin;
  for (; i + kExponentials * kLanes <= end; i += kExponentials * kLanes)
    weigh.operator()<kExponentials>(scores + i);
  for (; i < end; i += kLanes) weigh.operator()<1>(scores + i);
  stats[1] = sum_of(sums);
}

void attend(const QueryTile& __restrict tile, int segment, float* partials, AttentionWork& work) {
  float *const scores = work.scores, *const expanded = work.expanded;
  // Positions below are counted from the segment's start.
  const int origin = segment * kSegmentPositions, stride = tile.value_size + kPartialExtra;
  const auto oldest = [&](int query) {
    return tile.window ? tile.positions[query] - origin - tile.window + 1 : 0;
  };
  const int begin = most(oldest(0), 0) / kPagePositions * kPagePositions;
  const int end = least(tile.positions[tile.count - 1] - origin + 1, kSegmentPositions);
  const auto page = [&](int at) {
    return piece_offset(tile.pages[(origin + at) / kPagePositions], 0, tile.n_heads);
  };
  const auto keys = [&](int at) { return tile.keys + page(at) * tile.key_page_bytes; };
  const auto values = [&](int at) { return tile.values + page(at) * tile.value_page_bytes; };
  const auto multiply = tile.type == GGML_TYPE_F16 ? multiply_page<Half> : multiply_page<Single>;
  const auto* floats = reinterpret_cast<const std::byte*>(expanded);
  // What is read a little later: keys, then values, then the next segment's keys.
  const int span = (end - begin + kPagePositions - 1) / kPagePositions * kPagePositions;
  const int ahead = most(1, kBytesAhead / tile.key_page_bytes) * kPagePositions;
  const auto upcoming = [&](int done) {
    const int later = done + ahead, last = tile.positions[tile.count - 1] - origin;
    if (later < span) return keys(begin + later);
    return later < 2 * span ? values(begin + later - span) : keys(least(begin + later - span, last));
  };
  const int value_row = tile.latent_row ? tile.latent_row : tile.value_size;
  const bool quantised = tile.type == GGML_TYPE_Q8_0;

  for (int at = begin; at < end; at += kPagePositions) {
    const std::byte* next = upcoming(at - begin);
    if (tile.latent_row) {
      expand_latent(tile.type, keys(at), next, tile.latent_row, work);
      multiply_page<Single>(tile.queries, tile.key_size, tile.count, floats, floats, tile.key_size,
                            kPagePositions, kPagePositions, scores + at, kSegmentPositions, false);
      continue;
    }
    if (quantised) expand_keys(keys(at), tile.key_size, expanded);
    multiply(tile.queries, tile.key_size, tile.count, quantised ? floats : keys(at), next, tile.key_size,
             kPagePositions, kPagePositions, scores + at, kSegmentPositions, false);
  }
  for (int q = 0; q < tile.count; ++q) {
    for (int i = begin; tile.softcap != 0 && i < end; i += kLanes) {
      float* at = scores + q * kSegmentPositions + i;
      store(at, tanh(load<Floats>(at) * (1 / tile.softcap)) * tile.softcap);
    }
    softmax(scores + q * kSegmentPositions, begin, end, oldest(q), tile.positions[q] - origin,
            tile.slopes ? tile.slopes[q] : 0, partials + q * stride + tile.value_size);
  }
  for (int at = begin; at < end; at += kPagePositions) {
    const int depth = least(kPagePositions, end - at);
    const std::byte* next = upcoming(span + at - begin);
    if (quantised) expand_values(values(at), depth * value_row, expanded);
    multiply(scores + at, kSegmentPositions, tile.count, quantised ? floats : values(at), next, depth,
             value_row, tile.value_size, partials, stride, at > begin);
  }
}

void merge(const float* partials, int count, int value_size, float* totals) {
  const int stride = value_size + kPartialExtra;
  for (int q = 0; q < count; ++q, partials += stride, totals += stride) {
    const float kept = totals[value_size], added = partials[value_size];
    if (added == kMasked) continue;
    const float top = kept > added ? kept : added;
    const Floats keep = exp(splat(kept - top)), add = exp(splat(added - top));
    for (int i = 0; i < value_size; i += kLanes) {
      store(totals + i, fma(load<Floats>(partials + i), add, load<Floats>(totals + i) * keep));
    }
    totals[value_size] = top;
    totals[value_size + 1] = totals[value_size + 1] * keep[0] + partials[value_size + 1] * add[0];
  }
}

}  // namespace
}  // namespace framework::kernels
