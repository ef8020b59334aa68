#include "runtime/engine.h"

#include <cmath>
#include <unordered_set>

#include "runtime/blanking.h"
#include "runtime/narrowing.h"
#include "runtime/shaping.h"

namespace framework {
namespace {

SharedWeights weights_of(const Target& target) {
  SharedWeights shared;
  for (const auto& [ours, theirs] : target.weights) shared[ours] = &target.engine->weights().find(theirs);
  return shared;
}

// ggml chooses how to add these up by the size of the batch.
bool has_stock_sums(ggml_cgraph* graph) {
  return std::ranges::any_of(std::span(ggml_graph_nodes(graph), ggml_graph_n_nodes(graph)), [](auto* node) {
    return node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID ||
           node->op == GGML_OP_FLASH_ATTN_EXT;
  });
}

}  // namespace

Engine::Engine(Forward forward, Settings settings, const std::vector<Declaration>& tensors,
               const kernels::Kernels* kernels, ggml_type cache_type, int n_threads, const Target& target)
    : own_cache_(cache_type, kernels),
      resources_{std::move(settings), kernels, WeightStore(tensors, weights_of(target)),
                 target.shares_cache ? target.engine->cache() : own_cache_, n_threads} {
  const Builder dry_run(resources_, forward, {.n_tokens = 2, .n_logits = 1, .n_hidden = 1},
                        4096 + 64 * weights().size(), true);
  own_cache_.seal();
  is_encoder_ = dry_run.is_encoder();
  n_vocab_ = is_encoder_ ? resources_.token_limit : dry_run.logits()->ne[0];
  width_ = dry_run.hidden()->ne[0];
  given_width_ = dry_run.given_width;
  reads_model_cache_ = dry_run.reads_model_cache;
  is_exact_ = kernels && !has_devices() && !has_stock_sums(dry_run.graph());
  output_ = dry_run.logits() == dry_run.bare_logits ? dry_run.output_matrix : nullptr;
  programs_.emplace(resources_, forward, dry_run);
  demands_ = weights().plan(kernels, resources_.amplifies_rounding);
}

void Engine::borrow_from_trunk(const Sequence& branch) {
  Batch& batch = resources_.batch;
  const Sequence& trunk = cache().sequence(branch.trunk);
  const auto span = std::ranges::find(batch.spans, &trunk, &Batch::Span::sequence);
  if (span == batch.spans.end() || trunk.length != branch.length || span->count <= branch.n_borrowed ||
      (cache().is_recurrent() && int64_t(trunk.earlier_states.size()) != span->count - 1)) {
    throw Error("a branch must follow its trunk, and take the place of one of its guesses");
  }
  for (int64_t i = 0; i < branch.n_borrowed; ++i) batch.borrowed.push_back({span->first + i, &branch});
}

void Engine::gather_batch(const std::vector<Feed>& feeds) {
  if (is_encoder_) throw Error("an encoder reads whole texts, and predicts no tokens");
  Batch& batch = resources_.batch = {};
  batch.joins_cache = !reads_model_cache_;
  if (batch.joins_cache) batch.cells.resize(cache().pools().size());
  std::unordered_set<int> seen;
  for (const auto& [id, tokens, n_logits, n_hidden, n_best] : feeds) {
    Sequence& sequence = cache().sequence(id);
    const int64_t first = batch.tokens.size(), count = tokens.size();
    if (count == 0 || std::min(n_logits, n_hidden) < 0 || std::max(n_logits, n_hidden) > count ||
        !seen.insert(id).second) {
      throw Error("each sequence of a step comes once, with a token for each output");
    }
    if (sequence.n_borrowed) borrow_from_trunk(sequence);
    if (sequence.length + count > resources_.position_limit) throw Error("the model has no more positions");
    if (batch.joins_cache)
      cache().prepare(sequence, count);
    else if (sequence.length == 0)
      throw Error("the predictor has no text to read");
    batch.spans.push_back({&sequence, first, count});
    for (int64_t i = 0; i < count; ++i) {
      if (tokens[i] < 0 || tokens[i] >= resources_.token_limit) {
        throw Error("token id " + std::to_string(tokens[i]) + " is outside the vocabulary");
      }
      batch.tokens.push_back(tokens[i]);
      batch.positions.push_back(sequence.length + (batch.joins_cache ? i : 0));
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
                  const ShouldStop& should_stop, std::span<const float> given_states) {
  cache().abandon();
  if (feeds.empty()) return true;
  size_t n_tokens = 0, n_logits = 0, n_hidden = 0;
  for (const Feed& feed : feeds)
    n_tokens += feed.tokens.size(), n_logits += feed.n_logits, n_hidden += feed.n_hidden;
  const int64_t asked = n_logits ? logits.size() / n_logits : 0;
  const int64_t shortened =
      output_bytes() && asked < n_vocab_ && asked % kernels::kGroupRows == 0 ? asked : 0;
  if (logits.size() != n_logits * (shortened ? shortened : n_vocab_) || hidden.size() != n_hidden * width_)
    throw Error("the results do not fit");
  if (given_states.size() != n_tokens * given_width_) throw Error("the given states do not fit");
  bool finished = false;
  const auto unless_finished = [&](Cache* unfinished) {
    if (!finished) unfinished->abandon();
  };
  const std::unique_ptr<Cache, decltype(unless_finished)> guard(&cache(), unless_finished);
  gather_batch(feeds);
  resources_.batch.given_states = given_states;
  int64_t n_candidates = 0;
  for (const Feed& feed : feeds) {
    if (feed.n_logits && has_devices())
      n_candidates = std::max(n_candidates, count_to_pick(feed.n_best, asked));
  }
  const Builder* graph = compute({.n_vocab = shortened, .n_candidates = n_candidates}, should_stop);
  if (!graph) return false;
  if (n_logits && graph->logits()->ne[0] != asked) throw Error("the logits are not of the size asked for");

  // A worker answers only a read, so only that shows that it has finished.
  float unwanted;
  if (logits.empty() && hidden.empty()) hidden = {&unwanted, 1};
  if (!logits.empty()) read_logits(*graph, feeds, logits);
  if (!hidden.empty()) read(graph->hidden(), 0, hidden);
  if (weights().has_damaged_vector()) std::ranges::fill(logits, NAN), std::ranges::fill(hidden, NAN);
  return finished = true;
}

void Engine::read(const ggml_tensor* result, int64_t first_row, std::span<float> out) {
  ggml_backend_tensor_get(result, out.data(), first_row * result->nb[1], out.size_bytes());
  if (is_on_device(result)) counts_.bytes_read += out.size_bytes();
}

void Engine::read_logits(const Builder& graph, const std::vector<Feed>& feeds, std::span<float> logits) {
  if (!graph.candidates()) return read(graph.logits(), 0, logits);
  const size_t n_vocab = graph.logits()->ne[0], width = graph.candidates()->ne[0];
  std::vector<float> picked(logits.size() / n_vocab * width);
  read(graph.candidates(), 0, picked);
  for (size_t index = 0; const Feed& feed : feeds) {
    for (const size_t end = index + feed.n_logits; index < end; ++index) {
      const auto out = logits.subspan(index * n_vocab, n_vocab);
      const auto row = std::span(picked).subspan(index * width, width);
      if (feed.n_best <= 0 || !widen(row, graph.shape.n_candidates, feed.n_best, out))
        read(graph.logits(), index, out);
    }
  }
}

// On the CPU. Building a graph takes about half a millisecond, which matters only beside a short pass.
bool Engine::is_worth_keeping(const Shape& shape) const {
  constexpr int64_t kMostTokens = 8, kMostLogits = 1 << 19;
  return keeps_small_graphs_ && shape.groups.empty() && shape.n_tokens <= kMostTokens &&
         shape.n_logits * n_vocab_ <= kMostLogits;
}

// Null if it was stopped.
const Builder* Engine::compute(Shape shape, const ShouldStop& should_stop) {
  Batch& batch = resources_.batch;
  const bool grouped = cache().has_ggml_form() || (is_encoder_ && has_devices());
  // On the CPU, padding would cost more than a new graph.
  const bool padded = has_devices() && !is_encoder_ && !shape.traced && can_pad(batch, cache());
  shape_batch(batch, cache(), grouped, padded, shape);
  const Program& program = programs_->ready_for(shape, has_devices() ? padded : is_worth_keeping(shape));
  if (grouped) blank_hidden_cells(batch, shape.groups, cache());

  counts_.graphs_built = programs_->n_built();
  counts_.n_splits = program.executor->n_splits();
  counts_.bytes_sent += program.executor->traffic().sent;
  counts_.bytes_read += program.executor->traffic().read;
  Workers workers(n_threads());
  resources_.workers = &workers;
  return program.executor->run(workers, should_stop) ? program.graph.get() : nullptr;
}

std::vector<std::pair<std::string, std::vector<float>>> Engine::trace(const std::vector<int32_t>& tokens) {
  cache().abandon();
  const int id = cache().create();
  const std::shared_ptr<void> release(nullptr, [&](void*) { cache().release(id); });
  const int32_t length = tokens.size();
  is_encoder_ ? gather_texts({tokens, std::vector<int32_t>(length), {&length, 1}})
              : gather_batch({{id, tokens, 0, length}});
  const Builder* graph = compute({.traced = true}, [] { return false; });
  std::vector<std::pair<std::string, std::vector<float>>> found;
  for (const auto& [name, tensor] : graph->watched()) {
    auto& values = found.emplace_back(name, ggml_nelements(tensor)).second;
    ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
  }
  return found;
}

}  // namespace framework
