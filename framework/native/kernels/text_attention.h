// Attention within one whole text, without a cache.
//
// Scores lie [key][query], so the softmax runs along vectors of queries and no sum crosses lanes. With the
// short texts and small heads of encoders, such sums would cost as much as the products.
#pragma once

#include "kernels/simd.h"

namespace framework::kernels {
namespace {

constexpr float kBelowAnyScore = -1e30f;

// out[r][column] (+)= sum over k of left[r * row_step + k * depth_step] * right[k][column]
struct StridedProduct {
  const float* left;
  int64_t row_step, depth_step;
  const float* right;
  int64_t right_stride;
  int depth;
  float* out;
  int64_t out_stride;
  const float* kept;  // for each row, what multiplies the sums that `out` holds; null if it holds none
};

template <int kRows, int kVectors>
INLINE void multiply_strided_rows(const StridedProduct& job, int first, int column) {
  const float *left = job.left + first * job.row_step, *right = job.right + column;
  float* out = job.out + first * job.out_stride + column;
  Floats sums[kRows][kVectors] = {};
  if (job.kept) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = load<Floats>(out + r * job.out_stride + v * kLanes) * job.kept[first + r];
      }
    }
  }
  _Pragma("GCC unroll 2") for (int k = 0; k < job.depth; ++k) {
    Floats row[kVectors];
    UNROLL for (int v = 0; v < kVectors; ++v) row[v] = load<Floats>(right + v * kLanes);
    UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats factor = splat(left[r * job.row_step]);
      UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(row[v], factor, sums[r][v]);
    }
    left += job.depth_step, right += job.right_stride;
  }
  UNROLL for (int r = 0; r < kRows; ++r) {
    UNROLL for (int v = 0; v < kVectors; ++v) store(out + r * job.out_stride + v * kLanes, sums[r][v]);
  }
}

template <int kRows, int kVectors>
INLINE void multiply_strided_columns(const StridedProduct& job, int first, int n_rows, int column) {
  for (; first + kRows <= n_rows; first += kRows) multiply_strided_rows<kRows, kVectors>(job, first, column);
  if constexpr (kRows > 1) multiply_strided_columns<kRows / 2, kVectors>(job, first, n_rows, column);
}

INLINE void multiply_strided(const StridedProduct& job, int n_rows, int n_columns) {
  constexpr int kRows = kRegisters / 4;
  int column = 0;
  for (; column + kLanes < n_columns; column += 2 * kLanes)
    multiply_strided_columns<kRows, 2>(job, 0, n_rows, column);
  if (column < n_columns) multiply_strided_columns<kRows, 1>(job, 0, n_rows, column);
}

// columns: [channel][query].
INLINE void transpose_queries(const TextTile& tile, float* columns) {
  for (int query = 0; query < tile.count; query += kLanes) {
    for (int channel = 0; channel < tile.key_size; channel += kLanes) {
      Floats square[kLanes];
      UNROLL for (int i = 0; i < kLanes; ++i) {
        const float* from = tile.queries + (query + i) * tile.key_stride + channel;
        square[i] = query + i < tile.count ? load<Floats>(from) : Floats{};
      }
      transpose(square);
      UNROLL for (int i = 0; i < kLanes; ++i)
          store(columns + (channel + i) * kTextQueries + query, square[i]);
    }
  }
}

void attend_text(const TextTile& __restrict tile, float* out, TextWork& work) {
  float *const columns = work.columns, *const scores = work.scores;
  alignas(64) float tops[kTextQueries], totals[kTextQueries], kept[kTextQueries];
  transpose_queries(tile, columns);
  for (int first = 0; first < tile.n_keys; first += kKeysAtOnce) {
    const int n_keys = least(kKeysAtOnce, tile.n_keys - first);
    multiply_strided({tile.keys + first * tile.key_stride, tile.key_stride, 1, columns, kTextQueries,
                      tile.key_size, scores, kTextQueries, nullptr},
                     n_keys, tile.count);
    for (int query = 0; query < tile.count; query += kLanes) {
      const auto score = [&](int key) { return scores + key * kTextQueries + query; };
      for (int key = 0; tile.softcap != 0 && key < n_keys; ++key)
        store(score(key), tanh(load<Floats>(score(key)) * (1 / tile.softcap)) * tile.softcap);
      for (int key = 0; tile.bias && key < n_keys; ++key)
        store(score(key), load<Floats>(score(key)) + load<Floats>(tile.bias + query - first - key));

      const Floats before = first ? load<Floats>(tops + query) : splat(kBelowAnyScore);
      Floats top = before;
      for (int key = 0; key < n_keys; ++key) top = max(top, load<Floats>(score(key)));
      const Floats keep = exp(before - top);
      Floats total = first ? load<Floats>(totals + query) * keep : Floats{};
      for (int key = 0; key < n_keys; ++key) {
        const Floats weight = exp(load<Floats>(score(key)) - top);
        store(score(key), weight);
        total += weight;
      }
      store(tops + query, top), store(totals + query, total), store(kept + query, keep);
    }
    multiply_strided({scores, 1, kTextQueries, tile.values + first * tile.value_stride, tile.value_stride,
                      n_keys, out, tile.value_stride, first ? kept : nullptr},
                     tile.count, tile.value_stride);
  }
  for (int query = 0; query < tile.count; ++query, out += tile.value_stride) {
    const float scale = 1 / totals[query];
    for (int i = 0; i < tile.value_stride; i += kLanes) store(out + i, load<Floats>(out + i) * scale);
  }
}

}  // namespace
}  // namespace framework::kernels
