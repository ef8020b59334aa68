// Attention on our kernels, as one node: rope, the cache write, and each sequence against its own pages.
#include <bit>

#include "runtime/attention.h"
#include "runtime/rope.h"

namespace framework {
namespace {

using kernels::kMaxHeadSize, kernels::kPartialExtra, kernels::kSegmentPositions, kernels::kTileQueries;

enum Operand { kQ, kAngles, kK, kV };

// Some queries of one sequence and key/value head, numbered token * group + head within the group, against
// some segments of the cache.
struct Task {
  const Sequence* sequence;
  int head_kv;
  int64_t first_query;
  int count;
  int first_segment, end_segment;
};

class AttentionOperation {
 public:
  explicit AttentionOperation(const AttentionCall& call)
      : resources_(&call.q.builder().resources),
        attention_(call.attention),
        layer_(call.layer),
        sinks_(call.sinks),
        slopes_(alibi_slopes(attention_.n_head, attention_.alibi_bias)),
        group_(attention_.n_head / attention_.n_head_kv),
        padded_size_(round_up(layer_->value_size(), 16)),
        stride_(padded_size_ + kPartialExtra) {}

  void operator()(const ggml_tensor* out, int64_t first) const {
    if (out->src[kK]) remember(out);
    Workers& workers = *resources_->workers;
    const std::vector<Task> tiles = list_tiles(first);
    const bool is_short =
        std::ranges::all_of(tiles, [](auto& t) { return t.end_segment - t.first_segment == 1; });
    if (is_short || int64_t(tiles.size()) >= 8 * workers.count()) {
      return workers.run(tiles.size(), [&](int64_t i) { attend_whole(out, tiles[i]); });
    }
    attend_split(out, tiles);
  }

 private:
  using Partials = float[kTileQueries * (kMaxHeadSize + kPartialExtra)];
  struct Work : kernels::AttentionWork {
    float queries[kTileQueries * kMaxHeadSize];
    Partials partials, totals;
  };

  void turn(const ggml_tensor* out, Operand operand, int64_t token, int head, float scale, float* to) const {
    const int size = layer_->keys.head_size();
    rotate(attention_.rope, row(out->src[kAngles], token), row(out->src[operand], token) + head * size,
           layer_->latent_size, size, scale, to);
  }

  void remember(const ggml_tensor* out) const {
    const CacheTensor& keys = layer_->keys;
    const auto& values = layer_->values;
    const Batch& batch = resources_->batch;
    const int64_t n_tokens = out->ne[1] - batch.n_padding, n_cells = n_tokens + batch.borrowed.size();
    const auto token_and_cell = [&](int64_t i) -> std::pair<int64_t, int64_t> {
      if (i < n_tokens) return {i, batch.cells[layer_->pool][i]};
      const auto [token, branch] = batch.borrowed[i - n_tokens];
      return {token, branch->lists[layer_->pool].cell(batch.positions[token])};
    };
    resources_->workers->run_chunked(0, keys.n_heads() * n_cells, 8 * keys.head_size(), [&](int64_t i) {
      const int64_t head = i / n_cells;
      const auto [token, cell] = token_and_cell(i % n_cells);
      alignas(64) float key[kMaxHeadSize];
      turn(out, kK, token, head, 1, key);
      keys.put(cell, head, key);
      if (values) values->put(cell, head, row(out->src[kV], token) + head * values->head_size());
    });
  }

  std::vector<Task> list_tiles(int64_t first_token) const {
    const Batch& batch = resources_->batch;
    std::vector<Task> tiles;
    for (int head = 0; head < attention_.n_head_kv; ++head) {
      for (const auto& [sequence, first, count] : batch.spans) {
        const int64_t end = (first + count) * group_;
        for (int64_t query = std::max(first, first_token) * group_; query < end; query += kTileQueries) {
          const int n = std::min<int64_t>(kTileQueries, end - query);
          const int oldest = attention_.window ? batch.last_seen(query / group_) - attention_.window + 1 : 0;
          const int newest = batch.last_seen((query + n - 1) / group_);
          tiles.push_back({sequence, head, query, n, std::max(oldest, 0) / kSegmentPositions,
                           newest / kSegmentPositions + 1});
        }
      }
    }
    return tiles;
  }

  int head_of(const Task& task, int q) const {
    return task.head_kv * group_ + (task.first_query + q) % group_;
  }
  int64_t token_of(const Task& task, int q) const { return (task.first_query + q) / group_; }

  // totals: the task's segments merged, [count][stride_].
  void attend(const ggml_tensor* out, const Task& task, float* totals) const {
    const CacheTensor &keys = layer_->keys, &values = layer_->value_tensor();
    const int size = keys.head_size();
    Work& work = thread_work<Work>();
    float slopes[kTileQueries];
    int positions[kTileQueries];
    for (int q = 0; q < task.count; ++q) {
      const int64_t token = token_of(task, q), head = head_of(task, q);
      turn(out, kQ, token, head, attention_.scale, work.queries + q * size);
      positions[q] = resources_->batch.last_seen(token);
      if (!slopes_.empty()) slopes[q] = slopes_[head];
    }
    const kernels::QueryTile tile = {.count = task.count,
                                     .queries = work.queries,
                                     .positions = positions,
                                     .slopes = slopes_.empty() ? nullptr : slopes,
                                     .window = attention_.window,
                                     .softcap = attention_.softcap,
                                     .type = resources_->cache.type(),
                                     .key_size = size,
                                     .value_size = padded_size_,
                                     .latent_row = layer_->values ? 0 : keys.padded_size(),
                                     .n_heads = keys.n_heads(),
                                     .pages = task.sequence->lists[layer_->pool].pages.data(),
                                     .keys = keys.piece(0, task.head_kv),
                                     .values = values.piece(0, task.head_kv),
                                     .key_page_bytes = keys.piece_bytes(),
                                     .value_page_bytes = values.piece_bytes()};
    resources_->kernels->attend(tile, task.first_segment, totals, work);
    for (int segment = task.first_segment + 1; segment < task.end_segment; ++segment) {
      resources_->kernels->attend(tile, segment, work.partials, work);
      resources_->kernels->merge(work.partials, task.count, tile.value_size, totals);
    }
  }

  void finish(const ggml_tensor* out, const Task& task, const float* totals) const {
    const int size = layer_->value_size();
    for (int q = 0; q < task.count; ++q, totals += stride_) {
      const float top = totals[padded_size_], sum = totals[padded_size_ + 1];
      const float scale = 1 / (sinks_ ? sum + std::exp(row(sinks_->tensor, 0)[head_of(task, q)] - top) : sum);
      std::transform(totals, totals + size, row(out, token_of(task, q)) + head_of(task, q) * size,
                     [scale](float value) { return value * scale; });
    }
  }

  void attend_whole(const ggml_tensor* out, const Task& tile) const {
    float* const totals = thread_work<Work>().totals;
    attend(out, tile, totals);
    finish(out, tile, totals);
  }

  // Too few tiles to go round, as for one new token: every segment becomes a task.
  void attend_split(const ggml_tensor* out, const std::vector<Task>& tiles) const {
    std::vector<Task> pieces;
    std::vector<size_t> first_piece;
    int most_queries = 0;
    for (Task piece : tiles) {
      first_piece.push_back(pieces.size());
      most_queries = std::max(most_queries, piece.count);
      for (const int end = piece.end_segment; piece.first_segment < end; ++piece.first_segment) {
        piece.end_segment = piece.first_segment + 1;
        pieces.push_back(piece);
      }
    }
    const size_t floats = most_queries * stride_;
    auto* partials = reinterpret_cast<float*>(resources_->scratch(pieces.size() * floats * sizeof(float)));
    resources_->workers->run(pieces.size(),
                             [&](int64_t i) { attend(out, pieces[i], partials + i * floats); });
    resources_->workers->run(tiles.size(), [&](int64_t i) {
      const Task& tile = tiles[i];
      float* totals = partials + first_piece[i] * floats;
      for (int later = 1; later < tile.end_segment - tile.first_segment; ++later) {
        resources_->kernels->merge(totals + later * floats, tile.count, padded_size_, totals);
      }
      finish(out, tile, totals);
    });
  }

  Resources* resources_;
  Attention attention_;
  const CacheLayer* layer_;
  const Weight* sinks_;
  std::vector<float> slopes_;
  int group_;        // query heads to a key/value head
  int padded_size_;  // of a value
  int stride_;       // floats in a query's partial result
};

}  // namespace

std::vector<float> alibi_slopes(int n_head, float bias) {
  std::vector<float> slopes;
  const int power = std::bit_floor(unsigned(n_head));
  for (int h = 0; bias > 0 && h < n_head; ++h) {
    slopes.push_back(std::exp2(-bias * (h < power ? h + 1 : h - power + .5f) / power));
  }
  return slopes;
}

Tensor angles_for(const Rope& rope, Tensor q) {
  // Without a rope nothing reads the angles, so the queries hold their place.
  if (rope.frequencies.empty()) return q;
  Builder& builder = q.builder();
  return builder.shared(key_of(rope), [&] {
    return map_tokens(
        {builder.positions()}, 2 * rope.frequencies.size(), [rope](const ggml_tensor* out, int64_t t) {
          fill_angles(rope, static_cast<const int32_t*>(out->src[0]->data)[t], rope.magnitude, row(out, t));
        });
  });
}

Tensor attend_with_kernels(const AttentionCall& call) {
  Builder& builder = call.q.builder();
  const Tensor angles = angles_for(call.attention.rope, call.q);
  // A call that only reads the cache needs no other token's row.
  return builder.custom({call.q, angles, call.k, call.v},
                        int64_t(call.layer->value_size()) * call.attention.n_head, call.q->ne[1],
                        call.k ? Reach::kEarlierTokens : Reach::kSameToken, AttentionOperation(call));
}

}  // namespace framework
