#pragma once

#include <algorithm>
#include <cmath>

#include "framework/blocks.h"

namespace framework {

// angles: the cosine of each pair's turn at `position`, then the sines, all times `magnitude`.
inline void fill_angles(const Rope& rope, float position, float magnitude, float* angles) {
  const size_t pairs = rope.frequencies.size();
  for (size_t i = 0; i < pairs; ++i) {
    angles[i] = std::cos(position * rope.frequencies[i]) * magnitude;
    angles[pairs + i] = std::sin(position * rope.frequencies[i]) * magnitude;
  }
}

// out = scale * one head of x, with the channels from `first` on turned by `angles`.
inline void rotate(const Rope& rope, const float* angles, const float* x, int first, int size, float scale,
                   float* __restrict out) {
  for (int i = 0; i < first; ++i) out[i] = x[i] * scale;
  x += first, out += first, size -= first;
  const int pairs = rope.frequencies.size();
  const auto turn = [&](int i, int a, int b) {
    out[a] = (x[a] * angles[i] - x[b] * angles[pairs + i]) * scale;
    out[b] = (x[a] * angles[pairs + i] + x[b] * angles[i]) * scale;
  };
  if (rope.pairing == Rope::kAdjacent) {
    for (int i = 0; i < pairs; ++i) turn(i, 2 * i, 2 * i + 1);
  } else {
    for (int i = 0; i < pairs; ++i) turn(i, i, pairs + i);
  }
  for (int i = 2 * pairs; i < size; ++i) out[i] = x[i] * scale;
}

}  // namespace framework
