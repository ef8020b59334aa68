#include "character_map.h"

#include <cstring>
#include <stdexcept>

#include "utf8.h"

namespace framework::text {

namespace {

// A unit is a leaf, which holds a value, or has a label, a flag for a leaf below it, and an offset.
constexpr uint32_t kIsLeaf = 1u << 31, kHasLeaf = 1 << 8, kOffsetIsScaled = 1 << 9;

uint32_t label(uint32_t unit) { return unit & (kIsLeaf | 0xFF); }
uint32_t offset(uint32_t unit) { return unit >> 10 << (unit & kOffsetIsScaled ? 8 : 0); }

}  // namespace

CharacterMap::CharacterMap(std::string_view compiled) {
  uint32_t size = 0;
  if (compiled.size() >= sizeof size) std::memcpy(&size, compiled.data(), sizeof size);
  if (size == 0 || size % sizeof size || size > compiled.size() - sizeof size) {
    throw std::invalid_argument("its character map is cut short");
  }
  units_.resize(size / sizeof size);
  std::memcpy(units_.data(), compiled.data() + sizeof size, size);
  replacements_ = compiled.substr(sizeof size + size);
}

std::string CharacterMap::apply(std::string_view text) const {
  std::string result;
  while (!text.empty()) {
    size_t node = offset(units_[0]), matched = 0, leaf = 0;
    for (size_t at = 0; at < std::min(text.size(), kLongestMatch) && text[at]; ++at) {
      const auto byte = static_cast<unsigned char>(text[at]);
      node ^= byte;
      if (node >= units_.size() || label(units_[node]) != byte) break;
      const uint32_t unit = units_[node];
      node ^= offset(unit);
      if (unit & kHasLeaf) matched = at + 1, leaf = node;
    }
    const std::string_view taken = matched ? text.substr(0, matched) : character_at(text, 0);
    result += matched ? replacement(leaf) : taken;
    text.remove_prefix(taken.size());
  }
  return result;
}

std::string_view CharacterMap::replacement(size_t leaf) const {
  const size_t start = leaf < units_.size() ? units_[leaf] & ~kIsLeaf : replacements_.size();
  const size_t end = replacements_.find('\0', start);
  if (end == std::string::npos || end - start > kLongestReplacement) {
    throw std::invalid_argument("its character map points to no replacement");
  }
  return std::string_view(replacements_).substr(start, end - start);
}

}  // namespace framework::text
