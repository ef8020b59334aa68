#include "matcher.h"

#include "utf8.h"

namespace framework::text {

void Matcher::add(std::string_view token, int32_t id) {
  uint32_t node = 0;
  for (char byte : token) {
    auto [child, is_new] = children_.try_emplace(edge(node, byte), static_cast<uint32_t>(ids_.size()));
    if (is_new) ids_.push_back(-1);
    node = child->second;
  }
  if (ids_[node] < 0) ids_[node] = id;
}

template <class Visit>
void Matcher::scan(std::string_view text, Visit visit) const {
  for (size_t start = 0; start < text.size();) {
    size_t end = start + 1;
    int32_t id = -1;
    uint32_t node = 0;
    for (size_t at = start; at < text.size(); ++at) {
      auto child = children_.find(edge(node, text[at]));
      if (child == children_.end()) break;
      node = child->second;
      if (ids_[node] >= 0) {
        id = ids_[node];
        end = at + 1;
      }
    }
    if (id >= 0) visit(start, end, id);
    start = end;
  }
}

std::vector<Matcher::Match> Matcher::find(std::string_view text) const {
  std::vector<Match> matches;
  size_t bytes = 0, characters = 0;
  auto characters_before = [&](size_t offset) {
    for (; bytes < offset; ++bytes) characters += !continues_character(text[bytes]);
    return characters;
  };
  scan(text, [&](size_t start, size_t end, int32_t id) {
    size_t first = characters_before(start);
    matches.emplace_back(first, characters_before(end), id);
  });
  return matches;
}

std::vector<int32_t> Matcher::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  scan(text, [&](size_t, size_t, int32_t id) { ids.push_back(id); });
  return ids;
}

}  // namespace framework::text
