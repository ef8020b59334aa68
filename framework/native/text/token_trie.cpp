#include "token_trie.h"

#include <algorithm>

namespace framework::text {

namespace {

bool is_plain(std::string_view piece) {
  auto begins_piece = [&](const TokenTrie::Spelling& spelling) {
    auto within = [](uint8_t byte, auto range) { return range.first <= byte && byte <= range.second; };
    return spelling.length <= piece.size() &&
           std::equal(piece.begin(), piece.begin() + spelling.length, spelling.ranges.begin(), within);
  };
  for (size_t count = 0; count < TokenTrie::kLongestPlain && !piece.empty(); ++count) {
    const auto* found = std::ranges::find_if(TokenTrie::kPlainCharacters, begins_piece);
    if (found == std::end(TokenTrie::kPlainCharacters)) return false;
    piece.remove_prefix(found->length);
  }
  return piece.empty();
}

}  // namespace

TokenTrie::TokenTrie(const std::vector<std::string_view>& views)
    : pieces(views.begin(), views.end()), plain_mask(mask_words()) {
  std::vector<uint32_t> plain_tokens, other_tokens;
  for (uint32_t token = 0; token < size(); ++token) {
    if (!views[token].empty()) (is_plain(views[token]) ? plain_tokens : other_tokens).push_back(token);
  }
  for (uint32_t token : plain_tokens) plain_mask[token / 32] |= 1u << token % 32;
  plain = tree_of(std::move(plain_tokens));
  others = tree_of(std::move(other_tokens));
}

std::vector<TokenTrie::Node> TokenTrie::tree_of(std::vector<uint32_t> tokens) {
  std::ranges::sort(tokens, [&](uint32_t a, uint32_t b) { return pieces[a] < pieces[b]; });
  std::vector<Node> nodes;
  std::vector<uint32_t> path;
  auto climb = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes[path.back()].after = nodes.size();
  };
  std::string_view previous;
  for (uint32_t token : tokens) {
    const std::string_view piece = pieces[token];
    if (piece == previous) {
      twins.emplace_back(token, nodes.back().token);
      continue;
    }
    climb(std::mismatch(piece.begin(), piece.end(), previous.begin(), previous.end()).first - piece.begin());
    while (path.size() < piece.size()) {
      nodes.push_back({0, uint32_t(path.size()), uint32_t(size()), uint8_t(piece[path.size()])});
      path.push_back(nodes.size() - 1);
    }
    nodes.back().token = token;
    longest = std::max(longest, piece.size());
    previous = piece;
  }
  climb(0);
  return nodes;
}

}  // namespace framework::text
