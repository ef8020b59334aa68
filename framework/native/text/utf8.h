#pragma once

#include <cstddef>
#include <string_view>

namespace framework::text {

constexpr std::string_view kSpaceMark = "\xE2\x96\x81";  // SentencePiece's space

inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// The character that starts at `start`. Stays inside `text` even if that is not valid UTF-8.
inline std::string_view character_at(std::string_view text, size_t start) {
  size_t end = start + 1;
  while (end < text.size() && continues_character(text[end])) ++end;
  return text.substr(start, end - start);
}

}  // namespace framework::text
