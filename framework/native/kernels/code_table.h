// A table of 16-bit codes, for looking up many at once.
#pragma once

#include "kernels/simd.h"

namespace framework::kernels {
namespace {

template <int kEntries>
class CodeTable {
 public:
  void set(int index, uint16_t code) {
    codes_[1 + index] = code;
    for (int i = 0; i < 2; ++i) bytes_[i][index] = code >> 8 * i;
  }

  // Each half of a word, an index, is replaced by its entry. `count` is even.
  INLINE void look_up(Words* vectors, int count) const {
#ifdef __AVX512F__
    if (__builtin_cpu_supports("avx512vbmi")) return permute(vectors, count);
#endif
    gather(reinterpret_cast<std::byte*>(vectors), count * sizeof(Words));
  }

 private:
  // Loads and blends, because the gather instruction is slow on AMD's processors and on many of Intel's.
  void gather(std::byte* at, size_t size) const {
    for (const std::byte* end = at + size; at < end; at += sizeof(__m256i)) {
      const auto one = [&](int lane) {
        const auto indices = load<uint32_t>(at + 4 * lane);
        return _mm256_blend_epi16(_mm256_set1_epi32(load<int32_t>(codes_ + 1 + (indices & 0xffff))),
                                  _mm256_set1_epi32(load<int32_t>(codes_ + (indices >> 16))), 0xaa);
      };
      const auto two = [&](int lane) { return _mm256_blend_epi32(one(lane), one(lane + 1), 0xaa); };
      const auto four = [&](int lane) { return _mm256_blend_epi32(two(lane), two(lane + 2), 0xcc); };
      store(at, _mm256_blend_epi32(four(0), four(4), 0xf0));
    }
  }

#ifdef __AVX512F__
  // A permutation of bytes serves twice as many indices as one of halves, so two vectors become one of low
  // bytes and one of high bytes, and back.
  static INLINE void transpose_bytes(Words& a, Words& b) {
    const Words low = select_bits(0x00ff00ff, a, b << 8);
    b = select_bits(0x00ff00ff, a >> 8, b);
    a = low;
  }

  template <int kSize>
  [[gnu::target("avx512vbmi")]] static INLINE Raw entry(const uint8_t* table, Raw low, Raw high) {
    if constexpr (kSize == 128) {
      return _mm512_permutex2var_epi8(load<Raw>(table), low, load<Raw>(table + 64));
    } else {
      const __mmask64 upper = kSize == 256 ? _mm512_movepi8_mask(low)
                                           : _mm512_test_epi8_mask(high, _mm512_set1_epi8(kSize / 512));
      return _mm512_mask_blend_epi8(upper, entry<kSize / 2>(table, low, high),
                                    entry<kSize / 2>(table + kSize / 2, low, high));
    }
  }

  [[gnu::target("avx512vbmi")]] void permute(Words* vectors, int count) const {
    for (int i = 0; i < count; i += 2) {
      Words low = vectors[i], high = vectors[i + 1];
      transpose_bytes(low, high);
      Words a = Words(entry<kEntries>(bytes_[0], Raw(low), Raw(high)));
      Words b = Words(entry<kEntries>(bytes_[1], Raw(low), Raw(high)));
      transpose_bytes(a, b);
      vectors[i] = a, vectors[i + 1] = b;
    }
  }
#endif

  alignas(64) uint8_t bytes_[2][kEntries];
  uint16_t codes_[1 + kEntries + 1];  // each is loaded with a neighbour
};

}  // namespace
}  // namespace framework::kernels
