// Short convolutions, and the recurrences whose state is a matrix for each head.
#pragma once

#include "kernels/rows.h"

namespace framework::kernels {
namespace {

constexpr int kTokensAhead = 4;

// The columns that are left over after whole vectors go one at a time, through the same code.
INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

template <class Lanes>
INLINE Lanes spread(float value) {
  if constexpr (sizeof(Lanes) == sizeof(float)) {
    return value;
  } else {
    return splat(value);
  }
}

template <class Lanes>
INLINE void convolve_lanes(const Convolution& job, const float* const* rows, const float* taps, int channel,
                           float* out) {
  Lanes sum = job.bias ? load<Lanes>(job.bias + channel) : Lanes{};
  for (int tap = 0; tap < job.n_taps; ++tap) {
    sum = fma(load<Lanes>(rows[tap] + channel), load<Lanes>(taps + tap * kBandChannels + channel), sum);
  }
  store(out + channel, sum);
}

void convolve(const Convolution& job) {
  alignas(64) float taps[kMaxTaps * kBandChannels];
  const auto by_tap = [&](int n_taps) __attribute__((always_inline)) {
    for (int c = 0; c < job.width; ++c) {
      for (int tap = 0; tap < n_taps; ++tap) taps[tap * kBandChannels + c] = job.weight[c * n_taps + tap];
    }
  };
  job.n_taps == 4 ? by_tap(4) : by_tap(job.n_taps);  // the usual count, as a constant, vectorises
  const int n_kept = job.n_taps - 1;
  const auto input = [&](int64_t token) {
    return token < 0 ? job.before + (n_kept + token) * job.state_stride : job.x + token * job.x_stride;
  };
  for (int64_t token = 0; token < job.count; ++token) {
    const float* rows[kMaxTaps];
    for (int tap = 0; tap < job.n_taps; ++tap) rows[tap] = input(token - n_kept + tap);
    float* out = job.out + token * job.out_stride;
    int c = 0;
    for (; c + kLanes <= job.width; c += kLanes) {
      __builtin_prefetch(rows[n_kept] + 2 * job.x_stride + c);
      convolve_lanes<Floats>(job, rows, taps, c, out);
    }
    for (; c < job.width; ++c) convolve_lanes<float>(job, rows, taps, c, out);
    activate(job.activation, out, nullptr, job.width);
  }
  for (int i = 0; i < n_kept; ++i) {
    std::memcpy(job.after + i * job.state_stride, input(job.count - n_kept + i), job.width * sizeof(float));
  }
}

// Some columns of the state through all tokens. Between the first and the last they stay in `work`, which
// fits the first-level cache. What a key recalls is summed while the token before it is written.
template <class Lanes, int kVectors, bool kCorrects>
INLINE void scan_columns(const HeadScan& job, int column, float* work) {
  constexpr int kStep = sizeof(Lanes) / sizeof(float), kColumns = kVectors * kStep;
  const float* from = job.before + column;
  int64_t from_stride = job.value_size;
  Lanes recalled[kVectors] = {};
  for (int i = 0; kCorrects && i < job.key_size; ++i) {
    UNROLL for (int v = 0; v < kVectors; ++v) {
      recalled[v] =
          fma(load<Lanes>(from + i * from_stride + v * kStep), spread<Lanes>(job.k[i]), recalled[v]);
    }
  }
  for (int64_t token = 0; token < job.count; ++token) {
    const bool is_last = token + 1 == job.count;
    const float *q = job.q + token * job.key_stride, *k = job.k + token * job.key_stride;
    const float *next_k = is_last ? k : k + job.key_stride,
                *values = job.v + token * job.value_stride + column;
    const auto [decay, rate] = job.gates[token];
    for (int i = 0; i < job.key_size; i += 16) {
      __builtin_prefetch(q + 2 * job.key_stride + i), __builtin_prefetch(k + 3 * job.key_stride + i);
    }
    Lanes change[kVectors], sums[kVectors];
    UNROLL for (int v = 0; v < kVectors; ++v) {
      // A head's piece of each row is too short for the processor to see a stream.
      __builtin_prefetch(values + kTokensAhead * job.value_stride + v * kStep);
      __builtin_prefetch(job.out + (token + kTokensAhead) * job.out_stride + column + v * kStep, 1);
      change[v] = load<Lanes>(values + v * kStep);
      if constexpr (kCorrects) change[v] -= recalled[v] * decay;
      change[v] *= rate;
      sums[v] = recalled[v] = Lanes{};
    }
    const auto update = [&](auto put) INLINED {
      for (int i = 0, n = job.key_size; i < n; ++i) {
        const Lanes key = spread<Lanes>(k[i]), query = spread<Lanes>(q[i]),
                    next_key = spread<Lanes>(next_k[i]);
        UNROLL for (int v = 0; v < kVectors; ++v) {
          const Lanes state = fma(change[v], key, load<Lanes>(from + i * from_stride + v * kStep) * decay);
          put(i, v * kStep, state);
          sums[v] = fma(state, query, sums[v]);
          if constexpr (kCorrects) recalled[v] = fma(state, next_key, recalled[v]);
        }
      }
    };
    if (is_last) {
      // A generated token's cost is the state's way from memory and back. So the new one is written past the
      // caches, which saves reading its place first, while the next head's is fetched.
      const int64_t stride = job.value_size;
      float* after = job.after + column;
      const float* next = job.before + job.key_size * (stride + column);
      const bool is_aligned =
          (reinterpret_cast<uintptr_t>(after) | stride * sizeof(float)) % 64 == 0 && kColumns % 16 == 0;
      update([&](int i, int at, Lanes state) INLINED {
        if (at % 16 == 0) __builtin_prefetch(next + i * kColumns + at, 0, 2);
        if constexpr (kStep > 1) {
          if (is_aligned) return store_past_caches(after + i * stride + at, state);
        }
        store(after + i * stride + at, state);
      });
    } else {
      update([&](int i, int at, Lanes state) INLINED { store(work + i * kColumns + at, state); });
    }
    UNROLL for (int v = 0; v < kVectors; ++v) {
      store(job.out + token * job.out_stride + column + v * kStep,
            fma(load<Lanes>(values + v * kStep), spread<Lanes>(job.skip), sums[v] * job.scale));
    }
    from = work, from_stride = kColumns;
  }
}

template <bool kCorrects>
INLINE void scan_all_columns(const HeadScan& job, float* work) {
  constexpr int kVectors = kRegisters / 8;
  static_assert(kVectors * kLanes <= ScanWork::kMaxColumns);
  int column = 0;
  for (; column + kVectors * kLanes <= job.value_size; column += kVectors * kLanes) {
    scan_columns<Floats, kVectors, kCorrects>(job, column, work);
  }
  for (; column + kLanes <= job.value_size; column += kLanes)
    scan_columns<Floats, 1, kCorrects>(job, column, work);
  for (; column < job.value_size; ++column) scan_columns<float, 1, kCorrects>(job, column, work);
}

void scan_head(const HeadScan& __restrict job, ScanWork& work) {
  // A state that only decays would sink among the denormals, which many CPUs are very slow on.
  const FlushToZero flushing;
  job.corrects ? scan_all_columns<true>(job, work.state) : scan_all_columns<false>(job, work.state);
  finish_streaming();
}

}  // namespace
}  // namespace framework::kernels
