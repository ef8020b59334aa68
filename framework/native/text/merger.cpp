#include "merger.h"

#include <algorithm>
#include <stdexcept>

#include "utf8.h"

namespace framework::text {

Merger::Merger(const TokenTable& table, std::vector<float> scores, Strings merges, Options options)
    : table_(table),
      scores_(std::move(scores)),
      ranks_(merges.size),
      by_merges_(merges.size),
      options_(options) {
  const Strings& tokens = table.tokens();
  if (!by_merges_ && scores_.size() != tokens.size) throw std::invalid_argument("a token has no score");
  for (size_t id = 0; id < tokens.size; ++id) {
    const std::string_view token = tokens[id];
    std::string_view previous;
    for (size_t at = 0; at < token.size(); at += previous.size()) {
      std::string_view character = character_at(token, at);
      if (at > 0) neighbours_.set(neighbour_slot(previous, character));
      previous = character;
    }
  }
  add_merges(merges);
}

void Merger::add_merges(Strings merges) {
  merges_.reserve(merges.size);
  std::string joined;
  for (size_t rank = 0; rank < merges.size; ++rank) {
    std::string_view merge = merges[rank];
    size_t space = merge.find(' ', 1);
    std::string_view left = merge.substr(0, space),
                     right = space == merge.npos ? "" : merge.substr(space + 1);
    int32_t left_id = table_.find(left), right_id = table_.find(right),
            id = table_.find(joined.assign(left).append(right));
    if (right.empty() || std::min({left_id, right_id, id}) < 0) {
      throw std::invalid_argument("merge " + std::to_string(rank) + " does not join two tokens into a third");
    }
    int32_t& holder = ranks_.at(pair_key(left_id, right_id), key_of_rank());
    if (holder < 0 && !table_.is_reserved(id)) holder = static_cast<int32_t>(rank);
    merges_.push_back({left_id, right_id, id});
  }
}

size_t Merger::neighbour_slot(std::string_view left, std::string_view right) {
  uint64_t bytes = 0;
  for (unsigned char byte : left) bytes = bytes << 8 | byte;
  for (unsigned char byte : right) bytes = bytes << 8 | byte;
  return bytes * 0x9E3779B97F4A7C15u >> (64 - kNeighbourBits);
}

Merger::Join Merger::join(const Symbol& left, const Symbol& right) const {
  if (by_merges_) {
    const int32_t rank = ranks_.at(pair_key(left.id, right.id), key_of_rank());
    return {-static_cast<float>(rank), rank < 0 ? -1 : merges_[rank].joined};
  }
  int32_t id = table_.find_ordinary({left.start, size_t{left.size} + right.size});
  return {id < 0 ? 0 : scores_[id], id};
}

std::vector<int32_t> Merger::encode(const std::vector<std::string_view>& words) const {
  std::vector<int32_t> ids;
  Scratch scratch;
  for (std::string_view word : words) {
    if (word.size() > INT32_MAX) throw std::length_error("the text is longer than 2 GB");
    int32_t whole = options_.whole_words ? table_.find_ordinary(word) : -1;
    if (whole >= 0) {
      ids.push_back(whole);
    } else {
      encode_word(word, scratch, ids);
    }
  }
  return ids;
}

void Merger::encode_word(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const {
  std::string_view previous, character;
  for (size_t at = 0; at < word.size(); at += character.size()) {
    character = character_at(word, at);
    int32_t id = table_.find_ordinary(character);
    // As in `tokenizers`, a byte that the vocabulary lacks vanishes before its neighbours are merged.
    if (id < 0 && by_merges_ && options_.byte_ids[static_cast<unsigned char>(character[0])] < 0) continue;
    if (!neighbours_[neighbour_slot(previous, character)]) merge_and_emit(scratch, ids);
    auto index = static_cast<int32_t>(scratch.symbols.size());
    scratch.symbols.push_back({character.data(), uint32_t(character.size()), id, index - 1, index + 1});
    previous = character;
  }
  merge_and_emit(scratch, ids);
}

void Merger::merge_and_emit(Scratch& scratch, std::vector<int32_t>& ids) const {
  std::vector<Symbol>& symbols = scratch.symbols;
  std::vector<Candidate>& heap = scratch.heap;
  const auto count = static_cast<int32_t>(symbols.size());
  auto offer = [&](int32_t index) {
    if (index < 0 || symbols[index].next == count) return;
    const Symbol &left = symbols[index], &right = symbols[left.next];
    Join joined = join(left, right);
    if (joined.id < 0) return;
    heap.push_back({joined, index, left.size + right.size});
    std::push_heap(heap.begin(), heap.end());
  };

  for (int32_t index = 0; index < count; ++index) offer(index);
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end());
    Candidate best = heap.back();
    heap.pop_back();
    Symbol& left = symbols[best.left];
    if (left.size == 0 || left.next == count || left.size + symbols[left.next].size != best.size) continue;
    Symbol& right = symbols[left.next];
    left = {left.start, best.size, best.join.id, left.previous, right.next};
    right.size = 0;
    if (left.next < count) symbols[left.next].previous = best.left;
    offer(left.previous);
    offer(best.left);
  }

  for (int32_t index = 0; index < count; index = symbols[index].next) {
    const Symbol& symbol = symbols[index];
    if (symbol.id >= 0) {
      ids.push_back(symbol.id);
      continue;
    }
    for (unsigned char byte : std::string_view(symbol.start, symbol.size)) {
      if (options_.byte_ids[byte] >= 0) ids.push_back(options_.byte_ids[byte]);
    }
  }
  symbols.clear();
}

}  // namespace framework::text
