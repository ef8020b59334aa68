// Attention within whole texts, in both forms. Nothing is cached.
#include "framework/encoder.h"
#include "runtime/attention.h"
#include "runtime/elementwise.h"
#include "runtime/rope.h"

namespace framework {
namespace {

using kernels::kMaxHeadSize, kernels::kTextQueries;

// What a score gains by where its key is: a window's mask, ALiBi, and a learned bias.
class Distances {
 public:
  Distances(const Attention& attention, const std::optional<DistanceBias>& bias)
      : window_(attention.window), slopes_(alibi_slopes(attention.n_head, attention.alibi_bias)) {
    name_ = std::to_string(window_) + " " + std::to_string(attention.alibi_bias);
    if (!bias) return;
    table_ = &bias->table.builder().floats_for(nullptr, bias->table / "weight");
    const auto is_row = [&](double bucket) { return bucket >= 0 && bucket < table_->rows(); };
    if (table_->width() != attention.n_head || bias->buckets.size() % 2 == 0 ||
        !std::ranges::all_of(bias->buckets, is_row)) {
      throw Error(bias->table.name() + " must have a column for each head, and a row for each of the " +
                  "buckets of an odd number of distances");
    }
    buckets_.assign(bias->buckets.begin(), bias->buckets.end());
    name_ += bias->table.name();
    name_.append(reinterpret_cast<const char*>(buckets_.data()), buckets_.size() * sizeof(int));
  }

  bool depend_on_head() const { return table_ || !slopes_.empty(); }
  bool matter(int64_t length) const { return depend_on_head() || (window_ && window_ < length); }
  const std::string& name() const { return name_; }

  // The keys [first, end) that some of these queries see.
  std::pair<int64_t, int64_t> keys(int64_t first_query, int64_t n_queries, int64_t length) const {
    if (!window_) return {0, length};
    return {std::max<int64_t>(first_query - window_ + 1, 0),
            std::min(first_query + n_queries + window_ - 1, length)};
  }

  // `distance` is the key's position less the query's.
  float score(int head, int64_t distance) const {
    if (window_ && std::abs(distance) >= window_) return -INFINITY;
    const int64_t reach = buckets_.size() / 2;
    return (slopes_.empty() ? 0 : -slopes_[head] * std::abs(distance)) +
           (table_ ? row(table_->tensor, buckets_[std::clamp(distance, -reach, reach) + reach])[head] : 0);
  }

 private:
  int window_;
  std::vector<float> slopes_;
  const Weight* table_ = nullptr;
  std::vector<int> buckets_;
  std::string name_;
};

enum Operand { kQ, kAngles, kK, kV };

class TextAttentionOperation {
 public:
  TextAttentionOperation(Resources& resources, const Attention& attention, Distances distances,
                         HeadSizes sizes)
      : resources_(&resources),
        attention_(attention),
        distances_(std::move(distances)),
        sizes_(sizes),
        key_stride_(round_up(sizes.key, 16)),
        value_stride_(round_up(sizes.value, 16)) {}

  void operator()(const ggml_tensor* out, int64_t) const {
    const auto& texts = resources_->batch.spans;
    const int64_t n_tokens = out->ne[1], n_head_kv = attention_.n_head_kv;
    const int64_t longest = std::ranges::max(texts, {}, &Batch::Span::count).count;
    const int64_t reach = distances_.matter(longest) ? longest + kTextQueries : 0;
    const size_t n_keys = n_head_kv * n_tokens * key_stride_, n_values = n_head_kv * n_tokens * value_stride_;
    auto* scratch = reinterpret_cast<float*>(
        resources_->scratch((n_keys + n_values + 2 * reach * attention_.n_head) * sizeof(float)));
    const Gathered gathered = {scratch, scratch + n_keys, scratch + n_keys + n_values, reach};

    Workers& workers = *resources_->workers;
    workers.run_chunked(0, n_tokens, n_head_kv * (sizes_.key + sizes_.value),
                        [&](int64_t token) { gather(out, token, gathered); });
    workers.run_chunked(0, reach ? attention_.n_head : 0, 8 * reach, [&](int64_t head) {
      for (int64_t i = -reach; i < reach; ++i) gathered.bias(head)[i] = distances_.score(head, -i);
    });

    std::vector<Task> tasks;
    for (const Batch::Span& text : texts) {
      for (int head = 0; head < attention_.n_head; ++head) {
        for (int query = 0; query < text.count; query += kTextQueries) tasks.push_back({&text, head, query});
      }
    }
    workers.run(tasks.size(), [&](int64_t i) { attend(out, tasks[i], gathered); });
  }

 private:
  // Keys and values as [head][token][channel]: a token's row is too long for a head to stay in the cache.
  struct Gathered {
    float *keys, *values, *biases;
    int64_t reach;

    // By the query's position less the key's.
    float* bias(int head) const { return biases + (2 * head + 1) * reach; }
  };
  struct Task {
    const Batch::Span* text;
    int head, first_query;
  };
  struct Work : kernels::TextWork {
    float rows[kTextQueries * kMaxHeadSize];
  };

  void turn(const ggml_tensor* out, Operand operand, int64_t token, int head, float scale, float* to) const {
    rotate(attention_.rope, row(out->src[kAngles], token), row(out->src[operand], token) + head * sizes_.key,
           0, sizes_.key, scale, to);
    std::fill(to + sizes_.key, to + key_stride_, 0.f);
  }

  void gather(const ggml_tensor* out, int64_t token, const Gathered& gathered) const {
    for (int head = 0; head < attention_.n_head_kv; ++head) {
      const int64_t place = head * out->ne[1] + token;
      turn(out, kK, token, head, 1, gathered.keys + place * key_stride_);
      float* value = gathered.values + place * value_stride_;
      std::fill(std::copy_n(row(out->src[kV], token) + head * sizes_.value, sizes_.value, value),
                value + value_stride_, 0.f);
    }
  }

  void attend(const ggml_tensor* out, const Task& task, const Gathered& gathered) const {
    const auto& [text, head, first_query] = task;
    const int count = std::min<int64_t>(kTextQueries, text->count - first_query);
    const int64_t first_token = text->first + first_query;
    Work& work = thread_work<Work>();
    float* const rows = work.rows;  // the kernel has read the queries before it writes a result
    for (int q = 0; q < count; ++q)
      turn(out, kQ, first_token + q, head, attention_.scale, rows + q * key_stride_);
    const auto [first_key, end_key] = distances_.keys(first_query, count, text->count);
    const int64_t place =
        head / (attention_.n_head / attention_.n_head_kv) * out->ne[1] + text->first + first_key;
    resources_->kernels->attend_text(
        {.count = count,
         .queries = rows,
         .n_keys = int(end_key - first_key),
         .keys = gathered.keys + place * key_stride_,
         .values = gathered.values + place * value_stride_,
         .key_size = int(sizes_.key),
         .key_stride = key_stride_,
         .value_stride = value_stride_,
         .bias = distances_.matter(text->count) ? gathered.bias(head) + first_query - first_key : nullptr,
         .softcap = attention_.softcap},
        rows, work);
    for (int q = 0; q < count; ++q)
      std::copy_n(rows + q * value_stride_, sizes_.value, row(out, first_token + q) + head * sizes_.value);
  }

  Resources* resources_;
  Attention attention_;
  Distances distances_;
  HeadSizes sizes_;
  int key_stride_, value_stride_;
};

// [head size, tokens, heads, texts]: `count` tokens of each of a group's texts.
Tensor of_texts(Tensor heads, const SpanGroup& group, int64_t first, int64_t count) {
  return heads
      .apply(ggml_view_4d, heads->ne[0], heads->ne[1], count, group.n_spans, heads->nb[1], heads->nb[2],
             group.n_tokens * heads->nb[2], (group.first_row + first) * heads->nb[2])
      .apply(ggml_permute, 0, 2, 1, 3);
}

// [keys, queries, heads or 1]. The first key is at `distance` from the first query.
Tensor mask(Builder& builder, const Distances& distances, int n_head, int64_t distance, int64_t n_keys,
            int64_t n_queries) {
  const std::array<int64_t, 4> sizes = {n_keys, n_queries, distances.depend_on_head() ? n_head : 1, 1};
  std::string name = "distances " + distances.name();
  for (const int64_t each : {distance, n_keys, n_queries, sizes[2]})
    name.append(" ").append(std::to_string(each));
  return builder.shared(name, [&] {
    return builder.input(GGML_TYPE_F32, sizes, [=](void* data) {
      auto* out = static_cast<float*>(data);
      for (int head = 0; head < sizes[2]; ++head) {
        for (int64_t query = 0; query < n_queries; ++query) {
          for (int64_t key = 0; key < n_keys; ++key) *out++ = distances.score(head, distance + key - query);
        }
      }
    });
  });
}

// Not ggml's flash attention, which takes no bias for each head, and on most devices no small heads.
Tensor attend_with_products(const Attention& attention, const Distances& distances, Tensor q, Tensor k,
                            Tensor v) {
  constexpr int64_t kMostQueries = 512;  // so that a long text's scores are never all in memory
  Builder& builder = q.builder();
  q = rotated(attention.rope, split_heads(q, attention.n_head), 0);
  k = rotated(attention.rope, split_heads(k, attention.n_head_kv), 0);
  v = split_heads(v, attention.n_head_kv);
  return builder.by_groups([&](const SpanGroup& group) {
    Tensor all;
    for (int64_t first = 0; first < group.n_tokens; first += kMostQueries) {
      const int64_t count = std::min(kMostQueries, group.n_tokens - first);
      const auto [first_key, end_key] = distances.keys(first, count, group.n_tokens);
      const int64_t n_keys = end_key - first_key;
      Tensor scores = of_texts(k, group, first_key, n_keys)
                          .apply(ggml_cont)
                          .apply(ggml_mul_mat, of_texts(q, group, first, count).apply(ggml_cont));
      ggml_mul_mat_set_prec(scores, GGML_PREC_F32);
      const float cap = attention.softcap;
      if (cap != 0) scores = scores.apply(ggml_scale, attention.scale / cap).apply(ggml_tanh);
      const Tensor added = distances.matter(group.n_tokens)
                               ? mask(builder, distances, attention.n_head, first_key - first, n_keys, count)
                               : Tensor();
      const Tensor weights = scores.apply(ggml_soft_max_ext, added, cap != 0 ? cap : attention.scale, 0.f);
      const Tensor part = of_texts(v, group, first_key, n_keys)
                              .apply(ggml_transpose)
                              .apply(ggml_cont)
                              .apply(ggml_mul_mat, weights)
                              .apply(ggml_permute, 0, 2, 1, 3)
                              .apply(ggml_cont);
      all = all ? all.apply(ggml_concat, part, 2) : part;
    }
    return all;
  });
}

}  // namespace

Tensor attend_both_ways(const Attention& asked, Tensor q, Tensor k, Tensor v,
                        const std::optional<DistanceBias>& bias) {
  q = per_token(q), k = per_token(k), v = per_token(v);
  Builder& builder = q.builder();
  Attention attention = asked;
  const HeadSizes sizes = settle(attention, q, k.width(), v.width(), 0);
  builder.needs_whole_texts = true;
  // A layer at a time, because ggml walks all that is new recursively.
  ggml_build_forward_expand(builder.graph(), q);
  Distances distances(attention, bias);
  // A dry run has no texts.
  if (!builder.dry_run && in_ggml_form(k)) return attend_with_products(attention, distances, q, k, v);
  return builder.custom({q, angles_for(attention.rope, q), k, v}, sizes.value * attention.n_head, q->ne[1],
                        Reach::kWhole,
                        TextAttentionOperation(builder.resources, attention, std::move(distances), sizes));
}

}  // namespace framework
