// An encoder's passes, and the blocks at its two ends.
#include <cmath>

#include "framework/encoder.h"
#include "runtime/engine.h"

namespace framework {

Tensor segments(Graph graph) { return graph.tokens().builder().segments(); }

Tensor hidden_states(Tensor hidden) {
  return hidden.builder().end_encoder(as_rows(hidden, "hidden_states()"));
}

void Engine::gather_texts(const Texts& texts) {
  if (!is_encoder()) throw Error("this model is not an encoder");
  Batch& batch = resources_.batch = {};
  for (const int32_t length : texts.lengths) {
    const int64_t first = batch.positions.size();
    if (length <= 0 || size_t(first + length) > texts.tokens.size()) throw Error("a text lacks its tokens");
    if (length > resources_.position_limit) throw Error("the model has no more positions");
    batch.spans.push_back({&no_past_, first, length});
    batch.ends.push_back(first);
    if (length > 1) batch.ends.push_back(first + length - 1);
    for (int32_t position = 0; position < length; ++position) {
      batch.positions.push_back(position);
      batch.hidden_rows.push_back(first + position);
    }
  }
  if (batch.spans.empty() || texts.tokens.size() != batch.positions.size() ||
      texts.segments.size() != texts.tokens.size()) {
    throw Error("each token of a pass belongs to one text, and to one segment");
  }
  const auto checked = [](std::span<const int32_t> ids, int64_t limit, const std::string& kind) {
    for (const int32_t id : ids) {
      if (id < 0 || id >= limit) throw Error("the model has no " + kind + " " + std::to_string(id));
    }
    return std::vector(ids.begin(), ids.end());
  };
  batch.tokens = checked(texts.tokens, resources_.token_limit, "token id");
  batch.segments = checked(texts.segments, resources_.segment_limit, "segment");
}

bool Engine::encode(const Texts& texts, std::span<float> hidden, const ShouldStop& should_stop) {
  if (hidden.size() != texts.tokens.size() * width_) throw Error("the results do not fit");
  gather_texts(texts);
  const Builder* graph = compute({}, should_stop);
  if (!graph) return false;
  read(graph->hidden(), 0, hidden);
  if (weights().has_damaged_vector()) std::ranges::fill(hidden, NAN);
  return true;
}

}  // namespace framework
