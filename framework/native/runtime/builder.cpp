#include "runtime/builder.h"

#include <cstring>
#include <numeric>

#include "runtime/narrowing.h"

namespace framework {
namespace {

Builder::Fill copy_of(const std::vector<int32_t>& values) {
  return [&values](void* data) { std::memcpy(data, values.data(), values.size() * sizeof(int32_t)); };
}

}  // namespace

Builder::Builder(Resources& resources, Forward forward, Shape asked, size_t capacity, bool dry_run)
    : resources(resources),
      shape(std::move(asked)),
      dry_run(dry_run),
      placement(!resources.weights.devices().empty()),
      context_(new_context(capacity)),
      n_foreign_(resources.weights.size() + resources.cache.n_tensors()) {
  graph_ = ggml_new_graph_custom(context_.get(), capacity, false);
  tokens_ = input(GGML_TYPE_I32, shape.n_tokens, 1, copy_of(resources.batch.tokens));
  positions_ = input(GGML_TYPE_I32, shape.n_tokens, 1, copy_of(resources.batch.positions));
  const Tensor logits = forward(Graph(*this));
  check_ending(logits);
  ggml_build_forward_expand(graph_, final_states_);
  if (std::max(shape.n_logits, shape.n_hidden) < shape.n_tokens) skip_unwanted_rows();
  if (shape.n_hidden > 0)
    hidden_ = add_result(select(final_states_, shape.n_hidden, resources.batch.hidden_rows));
  if (shape.n_logits > 0 && !is_encoder_) logits_ = add_result(logits);
  if (logits_ && shape.n_candidates && placement.of(logits_))
    candidates_ = add_result(best_of(wrap(logits_), shape.n_candidates));
  placement.order(graph_);
  link_streams();
}

void Builder::check_ending(Tensor result) const {
  if (is_encoder_) {
    if (result != final_states_) throw Error("an encoder must end with hidden_states()");
    if (n_cache_layers_ + n_states_ > 0)
      throw Error("an encoder remembers nothing, so it cannot use attend() or a recurrence");
    return;
  }
  if (!final_states_ || !result || result->ne[1] != std::max<int64_t>(shape.n_logits, 1))
    throw Error("a model must end with logits(), or an encoder with hidden_states()");
  if (reads_model_cache && n_cache_layers_ + n_states_ > 0)
    throw Error("a predictor that uses attend_to_model() cannot use attend() or a recurrence");
  if (needs_whole_texts)
    throw Error("attend_both_ways() and segments() are for an encoder, which ends with hidden_states()");
}

// Every operation asks for this first, so a graph that outgrows it never reaches ggml's assertion.
ggml_context* Builder::context() const {
  constexpr size_t kMostAtOnce = 32;
  const size_t room = ggml_get_mem_size(context_.get()) - ggml_used_mem(context_.get());
  if (room < (n_foreign_ + kMostAtOnce) * ggml_tensor_overhead()) throw GraphFull();
  return context_.get();
}

ggml_tensor* Builder::add_result(Tensor x) {
  x = as_rows(x, "the result");
  if (x->view_src) x = x.apply(ggml_cont);
  ggml_set_output(x);
  ggml_build_forward_expand(graph_, x);
  return x;
}

Builder::Operation* Builder::operation_of(const ggml_tensor* node) {
  return static_cast<Operation*>(node->op == GGML_OP_CUSTOM ? node->extra : nullptr);
}

// In a ring, because the next token starts at the first layer again.
void Builder::link_streams() {
  std::vector<Operation*> ring;
  for (int i = 0; i < ggml_graph_n_nodes(graph_); ++i) {
    Operation* operation = operation_of(ggml_graph_node(graph_, i));
    if (operation && !operation->starts.empty()) ring.push_back(operation);
  }
  for (size_t i = 0; i < ring.size(); ++i) ring[i]->next_to_stream = ring[(i + 1) % ring.size()];
}

// After the last attention no token looks at another, so a prompt's rows before the first wanted one can be
// left out: most of a layer's work.
void Builder::skip_unwanted_rows() {
  for (int i = ggml_graph_n_nodes(graph_) - 1; i >= 0; --i) {
    const ggml_tensor* node = ggml_graph_node(graph_, i);
    if (node->ne[1] != shape.n_tokens) return;
    if (node->op == GGML_OP_VIEW) continue;
    Operation* operation = operation_of(node);
    if (!operation || operation->reach == Reach::kWhole) return;
    operation->from_first_output = true;
    if (operation->reach != Reach::kSameToken) return;
  }
}

const Weight* Builder::bias_of(const Weights& layer, Device device) {
  return layer.has("bias") ? &floats_for(device, layer / "bias") : nullptr;
}

const Weight& Builder::floats_for(Device device, const Weights& weight) {
  return resources.weights.use(weight.name(), device ? kFloats : kFloats | kReadByKernels);
}

Tensor Builder::input(ggml_type type, std::array<int64_t, 4> sizes, Fill fill) {
  ggml_tensor* tensor = ggml_new_tensor(context(), type, sizes.size(), sizes.data());
  ggml_set_input(tensor);
  inputs_.push_back({tensor, std::move(fill)});
  return wrap(tensor);
}

Tensor Builder::constant(Device device, const std::string& key, ggml_type type, int64_t size, Fill fill) {
  return shared(key + " on " + name_of(device), [&] {
    if (!device || dry_run) return input(type, size, 1, fill);
    if (!resources.constants.contains({device, key})) {
      ggml_context_ptr owner = new_context(1);
      ggml_tensor* tensor = ggml_new_tensor_1d(owner.get(), type, size);
      ggml_backend_buffer_ptr buffer = allocate_on(device, owner.get(), "a constant");
      std::vector<std::byte> values(ggml_nbytes(tensor));
      fill(values.data());
      ggml_backend_tensor_set(tensor, values.data(), 0, values.size());
      resources.constants[{device, key}] = {std::move(owner), std::move(buffer), tensor};
    }
    ++n_foreign_;
    return on(device, wrap(resources.constants[{device, key}].tensor));
  });
}

Tensor Builder::custom(const std::vector<Tensor>& inputs, int64_t width, int64_t n_rows, Reach reach,
                       Compute compute, std::vector<Lookahead> starts) {
  if (inputs.size() >= GGML_MAX_SRC || width <= 0) {
    throw Error("a kernel takes at most " + std::to_string(GGML_MAX_SRC - 1) +
                " inputs and a positive width");
  }
  std::vector<ggml_tensor*> sources(inputs.begin(), inputs.end());
  Operation& operation =
      operations_.emplace_back(Operation{this, reach, std::move(compute), std::move(starts)});
  ggml_tensor* node = ggml_custom_4d(context(), GGML_TYPE_F32, width, n_rows, 1, 1, sources.data(),
                                     sources.size(), run_operation, 1, &operation);
  node->extra = &operation;
  return wrap(node);
}

void Builder::run_operation(ggml_tensor* out, int thread, int, void* data) {
  const auto& operation = *static_cast<Operation*>(data);
  Builder& builder = *operation.builder;
  if (thread != 0 || builder.failure) return;
  // An offloaded matrix may have had this node's memory, and a device may still be reading it.
  if (!builder.offloaded.empty()) builder.wait_for_devices();
  if (operation.next_to_stream) builder.resources.workers->look_ahead(operation.next_to_stream->starts);
  // What goes span by span never writes the rows of padding.
  if (const int64_t n_padding = builder.resources.batch.n_padding;
      n_padding && out->type == GGML_TYPE_F32 && out->ne[1] == builder.shape.n_tokens)
    std::fill_n(row(out, out->ne[1] - n_padding), n_padding * out->ne[0], 0.f);
  try {
    operation.compute(out, operation.from_first_output ? builder.resources.batch.first_output : 0);
  } catch (...) {
    builder.failure = std::current_exception();
  }
}

Tensor Builder::rows_of(const SpanGroup& group, Tensor x) {
  if (!shape.is_ragged)
    return x.apply(ggml_view_2d, x.width(), group.n_slots(), x->nb[1], group.first_row * x->nb[1]);
  const auto fill = [&group, &batch = resources.batch](void* data) {
    for (int64_t slot = 0; slot < group.n_slots(); ++slot)
      static_cast<int32_t*>(data)[slot] = batch.row_at(group, slot);
  };
  const Tensor rows = shared("rows of group " + std::to_string(group.index),
                             [&] { return input(GGML_TYPE_I32, group.n_slots(), 1, fill); });
  // Vulkan gathers only from a tensor that begins on its alignment, which a slice may not.
  return (x->view_offs ? x.apply(ggml_cont) : x).apply(ggml_get_rows, rows);
}

Tensor Builder::slots_of_rows() {
  const auto fill = [this](void* data) {
    auto* out = static_cast<int32_t*>(data);
    for (const SpanGroup& group : shape.groups) {
      for (int32_t slot = group.first_row; const Batch::Span& span : resources.batch.spans_of(group)) {
        std::iota(out, out + span.count, slot);
        out += span.count, slot += group.n_tokens;
      }
    }
    std::fill_n(out, resources.batch.n_padding, out[-1]);
  };
  return shared("slots", [&] { return input(GGML_TYPE_I32, shape.n_tokens, 1, fill); });
}

Tensor Builder::by_groups(const std::function<Tensor(const SpanGroup&)>& make) {
  std::vector<Tensor> parts;
  for (const SpanGroup& group : shape.groups) {
    const Tensor part = contiguous(make(group));
    const int64_t n_rows = group.n_slots();
    parts.push_back(part.apply(ggml_reshape_2d, ggml_nelements(part) / n_rows, n_rows));
    // Now, so that one group's gathered pages can be freed before the next one's are made.
    ggml_build_forward_expand(graph_, parts.back());
  }
  // In pairs, so that each row is copied only a few times.
  for (size_t step = 1; step < parts.size(); step *= 2) {
    for (size_t i = 0; i + step < parts.size(); i += 2 * step)
      parts[i] = parts[i].apply(ggml_concat, parts[i + step], 1);
  }
  return shape.is_ragged ? parts[0].apply(ggml_get_rows, slots_of_rows()) : parts[0];
}

Tensor Builder::select(Tensor x, int64_t count, const std::vector<int32_t>& rows) {
  return count == shape.n_tokens ? x : x.apply(ggml_get_rows, input(GGML_TYPE_I32, count, 1, copy_of(rows)));
}

Tensor Builder::select_outputs(Tensor hidden) {
  if (final_states_ || hidden->ne[1] != shape.n_tokens)
    throw Error("logits() takes every token's state, once");
  final_states_ = hidden;
  return select(hidden, std::max<int64_t>(shape.n_logits, 1), resources.batch.logit_rows);
}

void Builder::hand_on(Tensor states) {
  if (states->ne[1] != shape.n_tokens) throw Error("logits() takes every token's state");
  final_states_ = states;
}

Tensor Builder::end_encoder(Tensor hidden) {
  if (final_states_ || hidden->ne[1] != shape.n_tokens)
    throw Error("hidden_states() takes every token's state, once");
  is_encoder_ = true;
  return final_states_ = hidden;
}

Tensor Builder::segments() {
  needs_whole_texts = true;
  if (!segments_) segments_ = input(GGML_TYPE_I32, shape.n_tokens, 1, copy_of(resources.batch.segments));
  return segments_;
}

// Panels lie in the order of their rows, so the first of them are a packed matrix too.
const Weight& Builder::shortened(const Weight& matrix) {
  if (!shape.n_vocab) return matrix;
  ggml_tensor* rows = ggml_new_tensor_2d(context(), matrix.tensor->type, matrix.width(), shape.n_vocab);
  return shortened_ = {.tensor = rows, .device = nullptr, .product = matrix.product, .data = matrix.data};
}

Tensor Builder::given_states(int64_t width) {
  if (width <= 0 || given_width) throw Error("given_states() takes a positive width, once");
  given_width = width;
  return input(GGML_TYPE_F32, width, shape.n_tokens, [&batch = resources.batch](void* data) {
    std::ranges::copy(batch.given_states, static_cast<float*>(data));
  });
}

void Builder::watch(const std::string& name, Tensor x) {
  if (!shape.traced) return;
  ggml_tensor* copy = ggml_cont(context(), x);
  ggml_set_output(copy);
  ggml_build_forward_expand(graph_, copy);
  watched_.emplace_back(name, copy);
}

Tensor Builder::shared(const std::string& key, const std::function<Tensor()>& make) {
  const auto found = shared_.find(key);
  return found != shared_.end() ? found->second : shared_[key] = make();
}

std::string describe(const ggml_tensor* tensor) {
  std::string text;
  for (int i = 0; i < ggml_n_dims(tensor); ++i) text += (i ? ", " : "[") + std::to_string(tensor->ne[i]);
  return text + "]";
}

Tensor as_rows(Tensor x, const std::string& user) {
  if (!x) throw Error(user + " was given an empty Tensor");
  if (x->type != GGML_TYPE_F32 || !ggml_is_matrix(x)) {
    throw Error(user + " takes F32 [width, n_tokens], not " + ggml_type_name(x->type) + " " + describe(x));
  }
  return x->nb[0] == sizeof(float) ? x : x.apply(ggml_cont);
}

}  // namespace framework
