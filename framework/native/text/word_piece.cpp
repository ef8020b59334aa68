#include "word_piece.h"

#include "utf8.h"

namespace framework::text {

std::vector<int32_t> WordPiece::encode(std::string_view words) const {
  std::vector<int32_t> ids;
  std::string marked;
  for (size_t start = 0, end; start < words.size(); start = end + 1) {
    end = std::min(words.find(' ', start), words.size());
    const std::string_view word = words.substr(start, end - start);
    if (word.empty()) continue;
    const size_t before = ids.size(), length = word.size() - std::ranges::count_if(word, continues_character);
    if (length > kLongestWord || !spell(marked.assign(kSpaceMark).append(word), ids)) {
      ids.resize(before);
      ids.push_back(unknown_id_);
    }
  }
  return ids;
}

bool WordPiece::spell(std::string_view rest, std::vector<int32_t>& ids) const {
  for (size_t mark = kSpaceMark.size(); !rest.empty(); mark = 0) {
    if (!mark && rest.starts_with(kSpaceMark)) return false;  // the text's own, which begins no word
    size_t size = std::min(rest.size(), table_.longest());
    int32_t id = -1;
    for (; size > mark; --size) {
      if (size < rest.size() && continues_character(rest[size])) continue;
      if ((id = table_.find_ordinary(rest.substr(0, size))) >= 0) break;
    }
    if (id < 0) return false;
    ids.push_back(id);
    rest.remove_prefix(size);
  }
  return true;
}

}  // namespace framework::text
