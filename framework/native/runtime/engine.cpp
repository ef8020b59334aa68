#include "runtime/engine.h"

#include <cmath>
#include <numeric>
#include <unordered_set>

namespace framework {

Engine::Engine(Forward forward, Settings settings, const std::vector<Declaration>& tensors,
               const kernels::Kernels* kernels, ggml_type cache_type, int n_threads)
    : forward_(forward),
      resources_{std::move(settings), kernels, WeightStore(tensors), Cache(cache_type, kernels), n_threads} {
  const Builder dry_run(resources_, forward, {.n_tokens = 2, .n_outputs = 1, .wants_hidden = false},
                        4096 + 64 * tensors.size(), true);
  n_vocab_ = dry_run.result()->ne[0];
  hidden_width_ = dry_run.hidden_width();
  // A block's stock form takes several nodes where ours takes one.
  capacity_ =
      256 + (kernels && !has_devices() ? 2 : 12) * ggml_graph_n_nodes(dry_run.graph()) + 2 * tensors.size();
  executor_ = std::make_unique<Executor>(resources_.weights.devices(), capacity_);
  executor_->check(dry_run);
  demands_ = resources_.weights.plan(kernels);
}

void Engine::gather_batch(const std::vector<Feed>& feeds) {
  Batch& batch = resources_.batch = {};
  std::unordered_set<int> seen;
  for (const auto& [id, tokens, n_outputs] : feeds) {
    Sequence& sequence = cache().sequence(id);
    const int64_t first = batch.tokens.size(), count = tokens.size();
    if (count == 0 || n_outputs < 0 || n_outputs > count || !seen.insert(id).second) {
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
      if (!sequence.pages.empty()) batch.cells.push_back(sequence.cell(sequence.length + i));
      if (i >= count - n_outputs) batch.outputs.push_back(first + i);
    }
  }
}

bool Engine::step(const std::vector<Feed>& feeds, bool hidden, std::span<float> results,
                  const ShouldStop& should_stop) {
  is_committed_ = false;
  if (feeds.empty()) return true;
  gather_batch(feeds);
  Batch& batch = resources_.batch;
  if (results.size() != batch.outputs.size() * result_width(hidden)) throw Error("the results do not fit");
  if (batch.outputs.empty()) {
    // A graph needs a result, and one hidden state is the cheapest.
    batch.outputs.push_back(batch.tokens.size() - 1);
    hidden = true;
  }

  if (!compute(hidden, false, should_stop)) return false;
  // A worker answers only a read, so only that shows that it has finished.
  float unwanted;
  if (results.empty()) results = {&unwanted, 1};
  ggml_backend_tensor_get(program_->result(), results.data(), 0, results.size_bytes());
  if (weights().has_damaged_vector()) std::ranges::fill(results, NAN);
  for (const auto& [sequence, first, count] : batch.spans) cache().commit(*sequence, count);
  is_committed_ = true;
  return true;
}

void Engine::take_back() {
  if (!std::exchange(is_committed_, false)) return;
  for (const auto& [sequence, first, count] : resources_.batch.spans) cache().commit(*sequence, -count);
}

bool Engine::compute(bool hidden, bool traced, const ShouldStop& should_stop) {
  const Batch& batch = resources_.batch;
  Shape shape = {int64_t(batch.tokens.size()), int64_t(batch.outputs.size()), hidden, traced};
  if (cache().has_ggml_layers()) {
    int last_page = 0;
    for (const auto& span : batch.spans) {
      for (int page : span.sequence->pages) last_page = std::max(last_page, page);
    }
    shape.n_cells = round_up((last_page + 1) * kPagePositions, Cache::kCellStep);
    shape.cache_moves = cache().moves();
  }
  if (!program_ || program_->shape != shape) {
    program_.reset();
    const auto build = [&] {
      return std::make_unique<Builder>(resources_, forward_, shape, capacity_, false);
    };
    if (has_devices()) executor_->reserve(*build());
    auto program = build();
    executor_->load(*program);
    program_ = std::move(program);
  }

  Workers workers(n_threads());
  resources_.workers = &workers;
  return executor_->run(workers, should_stop);
}

std::vector<std::pair<std::string, std::vector<float>>> Engine::trace(const std::vector<int32_t>& tokens) {
  const int id = cache().create();
  const std::shared_ptr<void> release(nullptr, [&](void*) { cache().release(id); });
  gather_batch({{id, tokens, int64_t(tokens.size())}});
  compute(/*hidden=*/true, /*traced=*/true, [] { return false; });
  std::vector<std::pair<std::string, std::vector<float>>> found;
  for (const auto& [name, tensor] : program_->watched()) {
    auto& values = found.emplace_back(name, ggml_nelements(tensor)).second;
    ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
  }
  return found;
}

}  // namespace framework
