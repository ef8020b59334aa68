// A table of 16-bit codes, for looking up many at once.
#pragma once

#include "kernels/simd.h"

namespace framework::kernels {
namespace {

template <int kEntries>
class CodeTable {
 public:
  void set(int index, uint16_t code) {
    words_[0][index] = code, words_[1][index] = uint32_t(code) << 16;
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
  // Plain loads, because the gather instruction is slow on AMD's processors and on many of Intel's.
  void gather(std::byte* at, size_t size) const {
    const uint32_t *low = words_[0], *high = words_[1];
    asm("" : "+r"(low), "+r"(high));  // or on Arm, each index has its table's offset added to it
    _Pragma("GCC unroll 8") for (const std::byte* end = at + size; at < end; at += 4) {
      // x86 is short of loads, and on Arm splitting a word costs one more instruction.
      const uint32_t first = kLanes > 4 ? load<uint32_t>(at) & 0xffff : load<uint16_t>(at);
      const uint32_t second = kLanes > 4 ? load<uint32_t>(at) >> 16 : load<uint16_t>(at + 2);
      uint32_t both = low[first] | high[second];
      asm("" : "+r"(both));  // or the compiler assembles vectors, which is slower
      store(at, both);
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
  uint32_t words_[2][kEntries];  // as the low half, and as the high
};

}  // namespace
}  // namespace framework::kernels
