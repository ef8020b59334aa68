// The vectorised passes over a whole vocabulary that sampling.cpp is made of.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

// Both copies of a loop add in one order, so a seed gives one text.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define VECTORISED
#endif

namespace framework {
namespace {

using Ids = std::vector<int32_t>;
constexpr float kRemoved = -INFINITY;
constexpr size_t kChunk = 64;

// Integers that compare as the floats do, since compilers vectorise only an integer maximum. Its own inverse.
int32_t ordered(int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

// exp(x) for x <= 0, within 3e-7 of it, and exactly 0 from -88 down.
float quick_exp(float x) {
  x = std::bit_cast<float>(std::min(std::bit_cast<uint32_t>(x), std::bit_cast<uint32_t>(-88.f)));
  constexpr float kRounder = 0x1.8p23f + 127;  // leaves the biased exponent in the low bits
  const float biased = x * 1.44269504f + kRounder, n = biased - kRounder;
  const float r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const float series =
      1 + r * (1 + r * (0.49999232f + r * (0.16667114f + r * (0.04189012f + r * 0.00831253f))));
  return series * std::bit_cast<float>(std::bit_cast<uint32_t>(biased) << 23);
}

float zero_unless(bool condition, float x) {
  return std::bit_cast<float>(std::bit_cast<int32_t>(x) & -int32_t(condition));
}

template <class Term>
double sum(size_t first, size_t end, Term term) {
  constexpr size_t kLanes = 32, kBlock = 1024;
  double total = 0;
  while (first + kLanes <= end) {
    float lanes[kLanes] = {};
    for (const size_t stop = std::min(end, first + kBlock); first + kLanes <= stop; first += kLanes) {
#pragma GCC unroll 1
      for (size_t i = 0; i < kLanes; ++i) lanes[i] += term(first + i);
    }
    for (float lane : lanes) total += lane;
  }
  for (; first < end; ++first) total += term(first);
  return total;
}

// Writes each chunk's maximum. False if a score is NaN.
VECTORISED bool find_peaks(const float* scores, size_t n, float* peaks) {
  int32_t magnitude = 0;
  const auto peak_of = [&](const float* chunk, size_t count) {
    int32_t peak = INT32_MIN;
    for (size_t i = 0; i < count; ++i) {
      const int32_t bits = std::bit_cast<int32_t>(chunk[i]);
      peak = std::max(peak, ordered(bits));
      magnitude = std::max(magnitude, bits & INT32_MAX);
    }
    return std::bit_cast<float>(ordered(peak));
  };
  for (size_t i = 0; i < n / kChunk; ++i) peaks[i] = peak_of(scores + i * kChunk, kChunk);
  if (n % kChunk) peaks[n / kChunk] = peak_of(scores + n - n % kChunk, n % kChunk);
  return magnitude <= std::bit_cast<int32_t>(INFINITY);
}

VECTORISED double exponentiate(const float* scores, size_t n, float best, float* weights) {
  for (size_t i = 0; i < n; ++i) weights[i] = quick_exp(scores[i] - best);
  return sum(0, n, [=](size_t i) { return weights[i]; });
}

VECTORISED double mass_below(const float* keys, const float* weights, size_t n, float bound) {
  return sum(0, n, [=](size_t i) { return zero_unless(keys[i] < bound, weights[i]); });
}

VECTORISED double weighted_depth(const float* scores, const float* weights, size_t n, float best) {
  return sum(0, n, [=](size_t i) { return zero_unless(weights[i] > 0, weights[i] * (best - scores[i])); });
}

VECTORISED double count_left(const float* scores, size_t n) {
  return sum(0, n, [=](size_t i) { return zero_unless(scores[i] > kRemoved, 1); });
}

// Of the scores that are left. Infinite if they are further apart than a float can square.
VECTORISED double standard_deviation(const float* scores, size_t n, float best) {
  const double count = count_left(scores, n);
  const auto from = [=](float centre, size_t i) {
    return zero_unless(scores[i] > kRemoved, scores[i] - centre);
  };
  const float mean = best + sum(0, n, [=](size_t i) { return from(best, i); }) / count;
  return std::sqrt(sum(0, n, [=](size_t i) { return from(mean, i) * from(mean, i); }) / count);
}

VECTORISED void distances(const float* scores, size_t n, float centre, float* keys) {
  for (size_t i = 0; i < n; ++i) keys[i] = std::abs(scores[i] - centre);
}

VECTORISED void indices_below(const float* keys, size_t n, float bound, Ids& found) {
  for (size_t first = 0; first < n; first += 32) {
    uint32_t hits = 0;
    for (uint32_t i = 0, count = std::min<size_t>(32, n - first); i < count; ++i) {
      hits |= uint32_t(keys[first + i] < bound) << i;
    }
    for (; hits; hits &= hits - 1) found.push_back(first + std::countr_zero(hits));
  }
}

// SplitMix64's step.
uint64_t scrambled(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// 31 random bits for a token.
int32_t noise(uint64_t key, uint32_t x) {
  x = (x ^ uint32_t(key)) * 0x9e3779b1;
  x = ((x ^ x >> 16) + uint32_t(key >> 32)) * 0x7feb352d;
  x = (x ^ x >> 15) * 0x846ca68b;
  return (x ^ x >> 16) >> 1;
}

// Whether any of the tokens from `first` on might be faster than `speed` in a draw. May say yes in error.
VECTORISED bool may_outrun(const float* weights, uint32_t first, uint32_t n, uint64_t key, double speed) {
  const float bound = speed * 0x0.ffp-31;
  int32_t found = 0;
  for (uint32_t i = 0; i < n; ++i) found |= weights[i] > bound * float(noise(key, first + i));
  return found;
}

VECTORISED void apply_mask(const uint32_t* words, size_t n, float* scores) {
  for (size_t first = 0; first < n; first += 32) {
    const uint32_t word = words[first / 32];
    if (word == UINT32_MAX) continue;
    for (uint32_t i = 0, count = std::min<size_t>(32, n - first); i < count; ++i) {
      scores[first + i] = (word >> i & 1) ? scores[first + i] : kRemoved;
    }
  }
}

}  // namespace
}  // namespace framework
