#include "runtime/engine.h"

#include <cmath>
#include <unordered_set>

namespace framework {

Engine::Engine(Forward forward, Settings settings, const std::vector<Declaration>& tensors,
               const kernels::Kernels* kernels, ggml_type cache_type, int n_threads)
    : forward_(forward),
      resources_{std::move(settings), kernels, WeightStore(tensors), Cache(cache_type, kernels), n_threads} {
  const Builder dry_run(resources_, forward, {.n_tokens = 2, .n_logits = 1, .n_hidden = 1},
                        4096 + 64 * tensors.size(), true);
  is_encoder_ = dry_run.is_encoder();
  n_vocab_ = is_encoder_ ? resources_.token_limit : dry_run.logits()->ne[0];
  width_ = dry_run.hidden()->ne[0];
  capacity_ = 256 + 2 * ggml_graph_n_nodes(dry_run.graph()) + 2 * tensors.size();
  executor_ = std::make_unique<Executor>(resources_.weights.devices());
  executor_->set_capacity(capacity_);
  executor_->check(dry_run);
  demands_ = resources_.weights.plan(kernels, resources_.amplifies_rounding);
}

void Engine::gather_batch(const std::vector<Feed>& feeds) {
  if (is_encoder_) throw Error("an encoder reads whole texts, and predicts no tokens");
  Batch& batch = resources_.batch = {};
  batch.cells.resize(cache().pools().size());
  std::unordered_set<int> seen;
  for (const auto& [id, tokens, n_logits, n_hidden] : feeds) {
    Sequence& sequence = cache().sequence(id);
    const int64_t first = batch.tokens.size(), count = tokens.size();
    if (count == 0 || std::min(n_logits, n_hidden) < 0 || std::max(n_logits, n_hidden) > count ||
        !seen.insert(id).second) {
      throw Error("each sequence of a step comes once, with a token for each output");
    }
    if (sequence.length + count > resources_.position_limit) throw Error("the model has no more positions");
    cache().prepare(sequence, count);
    batch.spans.push_back({&sequence, first, count});
    for (int64_t i = 0; i < count; ++i) {
      if (tokens[i] < 0 || tokens[i] >= resources_.token_limit) {
        throw Error("token id " + std::to_string(tokens[i]) + " is outside the vocabulary");
      }
      batch.tokens.push_back(tokens[i]);
      batch.positions.push_back(sequence.length + i);
      for (size_t p = 0; p < batch.cells.size(); ++p)
        batch.cells[p].push_back(sequence.lists[p].cell(sequence.length + i));
      if (i >= count - n_logits) batch.logit_rows.push_back(first + i);
      if (i >= count - n_hidden) batch.hidden_rows.push_back(first + i);
    }
  }
  // A graph needs a result, and one hidden state is the cheapest.
  const int32_t last = batch.tokens.size() - 1;
  if (batch.logit_rows.empty() && batch.hidden_rows.empty()) batch.hidden_rows.push_back(last);
  const auto first_of = [last](const auto& rows) { return rows.empty() ? last : rows.front(); };
  batch.first_output = std::min(first_of(batch.logit_rows), first_of(batch.hidden_rows));
}

bool Engine::step(const std::vector<Feed>& feeds, std::span<float> logits, std::span<float> hidden,
                  const ShouldStop& should_stop) {
  cache().abandon();
  if (feeds.empty()) return true;
  size_t n_logits = 0, n_hidden = 0;
  for (const Feed& feed : feeds) n_logits += feed.n_logits, n_hidden += feed.n_hidden;
  if (logits.size() != n_logits * n_vocab_ || hidden.size() != n_hidden * width_)
    throw Error("the results do not fit");
  bool finished = false;
  const auto unless_finished = [&](Cache* unfinished) {
    if (!finished) unfinished->abandon();
  };
  const std::unique_ptr<Cache, decltype(unless_finished)> guard(&cache(), unless_finished);
  gather_batch(feeds);
  if (!compute(/*traced=*/false, should_stop)) return false;

  // A worker answers only a read, so only that shows that it has finished.
  float unwanted;
  if (logits.empty() && hidden.empty()) hidden = {&unwanted, 1};
  if (!logits.empty()) ggml_backend_tensor_get(program_->logits(), logits.data(), 0, logits.size_bytes());
  if (!hidden.empty()) ggml_backend_tensor_get(program_->hidden(), hidden.data(), 0, hidden.size_bytes());
  if (weights().has_damaged_vector()) std::ranges::fill(logits, NAN), std::ranges::fill(hidden, NAN);
  return finished = true;
}

void Engine::load(const Shape& shape) {
  program_.reset();
  const auto build = [&] {
    for (;;) {
      try {
        return std::make_unique<Builder>(resources_, forward_, shape, capacity_, false);
      } catch (const GraphFull&) {
        executor_->set_capacity(2 * capacity_);
        capacity_ *= 2;
      }
    }
  };
  auto program = build();
  if (!executor_->fits(shape)) {
    executor_->reserve(*program);
    if (has_devices()) program = build();
  }
  executor_->load(*program);
  program_ = std::move(program);
}

bool Engine::compute(bool traced, const ShouldStop& should_stop) {
  const Batch& batch = resources_.batch;
  Shape shape = {int64_t(batch.tokens.size()), int64_t(batch.logit_rows.size()),
                 int64_t(batch.hidden_rows.size()), traced};
  if (cache().has_ggml_form() || (is_encoder_ && has_devices()))
    shape.groups = group_spans(batch, cache()), shape.cache_moves = cache().moves();
  if (!program_ || program_->shape != shape) load(shape);

  Workers workers(n_threads());
  resources_.workers = &workers;
  return executor_->run(workers, should_stop);
}

std::vector<std::pair<std::string, std::vector<float>>> Engine::trace(const std::vector<int32_t>& tokens) {
  cache().abandon();
  const int id = cache().create();
  const std::shared_ptr<void> release(nullptr, [&](void*) { cache().release(id); });
  const int32_t length = tokens.size();
  is_encoder_ ? gather_texts({tokens, std::vector<int32_t>(length), {&length, 1}})
              : gather_batch({{id, tokens, 0, length}});
  compute(/*traced=*/true, [] { return false; });
  std::vector<std::pair<std::string, std::vector<float>>> found;
  for (const auto& [name, tensor] : program_->watched()) {
    auto& values = found.emplace_back(name, ggml_nelements(tensor)).second;
    ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
  }
  return found;
}

}  // namespace framework
