#include "unigram.h"

#include <stdexcept>

#include "utf8.h"

namespace framework::text {

Unigram::Unigram(const TokenTable& table, std::vector<double> scores, int32_t unknown_id)
    : table_(table), scores_(std::move(scores)), unknown_id_(unknown_id) {
  if (scores_.size() != table.tokens().size) throw std::invalid_argument("a token has no score");
  double lowest = 0;
  for (size_t id = 0; id < scores_.size(); ++id) {
    if (table.is_reserved(id)) continue;
    lowest = std::min(lowest, scores_[id]);
    crosses_spaces_ |= table.tokens()[id].find(kSpaceMark, 1) != std::string_view::npos;
  }
  unknown_score_ = lowest - 10;  // SentencePiece's penalty
}

std::vector<int32_t> Unigram::encode(const std::vector<std::string_view>& words) const {
  std::vector<int32_t> ids;
  std::vector<Path> paths;
  for (std::string_view word : words) {
    find_paths(word, paths);
    const size_t first = ids.size();
    for (size_t end = word.size(); end > 0; end -= paths[end].last_size) {
      const int32_t id = paths[end].last_id;
      if (id != unknown_id_ || ids.size() == first || ids.back() != id) ids.push_back(id);
    }
    std::reverse(ids.begin() + first, ids.end());
  }
  return ids;
}

void Unigram::find_paths(std::string_view word, std::vector<Path>& paths) const {
  paths.assign(word.size() + 1, {});
  for (size_t start = 0, first; start < word.size(); start += first) {
    first = character_at(word, start).size();
    for (size_t size = first;;) {
      const size_t end = start + size;
      const int32_t id = table_.find_ordinary(word.substr(start, size));
      if (id >= 0 || size == first) {
        const double score = paths[start].score + (id < 0 ? unknown_score_ : scores_[id]);
        if (!paths[end].last_size || score > paths[end].score) {
          paths[end] = {score, uint32_t(size), id < 0 ? unknown_id_ : id};
        }
      }
      if (end == word.size() || size >= table_.longest()) break;
      const std::string_view next = character_at(word, end);
      if (!crosses_spaces_ && next == kSpaceMark) break;
      size += next.size();
    }
  }
}

}  // namespace framework::text
