// The graph of one forward pass, and all that the blocks need to add to it.
#pragma once

#include <deque>
#include <map>
#include <utility>

#include "framework/blocks.h"
#include "runtime/batch.h"
#include "runtime/offload_policy.h"
#include "runtime/placement.h"
#include "runtime/weights.h"

namespace framework {

using Settings = std::map<std::string, std::vector<double>, std::less<>>;

// A tensor that was sent to a device once.
struct Constant {
  ggml_context_ptr context;
  ggml_backend_buffer_ptr buffer;
  ggml_tensor* tensor;
};

// What lasts as long as the model.
struct Resources {
  Settings settings;
  const kernels::Kernels* kernels;  // null: every block takes its stock ggml form
  WeightStore weights;
  Cache& cache;
  int n_threads;
  int64_t token_limit = INT32_MAX, position_limit = INT32_MAX;  // the rows of the tables that they index
  int64_t segment_limit = INT32_MAX;
  bool amplifies_rounding = false, has_delta_rule = false;  // set by the blocks; see rounding.h

  OffloadPolicy offload = {};
  Batch batch = {};
  Workers* workers = nullptr;
  Memory scratch_memory = {};
  std::map<std::pair<Device, std::string>, Constant> constants = {};

  // Valid until the next operation asks.
  std::byte* scratch(size_t size) {
    if (size > scratch_memory.size()) scratch_memory = Memory(2 * size);
    return scratch_memory.data();
  }
};

// How the rows of an operation's result depend on its inputs.
enum class Reach {
  kSameToken,      // only on the same row
  kEarlierTokens,  // on earlier rows too, but it can still leave out rows of its result
  kWhole,
};

// The graph needs more tensors than it was given room for.
struct GraphFull : Error {
  GraphFull() : Error("the model's graph is too large") {}
};

class Builder {
 public:
  // Computes the rows of `out` from `first` on.
  using Compute = std::function<void(const ggml_tensor* out, int64_t first)>;
  using Fill = std::function<void(void* data)>;
  struct Input {
    ggml_tensor* tensor;
    Fill fill;
  };

  // A dry run only records what the model uses; its graph is never computed.
  Builder(Resources& resources, Forward forward, Shape shape, size_t capacity, bool dry_run);

  Resources& resources;
  const Shape shape;
  const bool dry_run;
  Placement placement;
  bool needs_whole_texts = false;  // set by the blocks that only an encoder may use
  bool reads_model_cache = false;  // set by attend_to_model()

  // For a block whose weights, or else whose input, are on `device`.
  bool uses_ggml_form(Device device) const { return device || (!resources.kernels && !dry_run); }
  ggml_context* context() const;
  ggml_cgraph* graph() const { return graph_; }
  // Neither is computed unless the shape asks for its rows.
  ggml_tensor* logits() const { return logits_; }
  ggml_tensor* hidden() const { return hidden_; }
  ggml_tensor* candidates() const { return candidates_; }  // see narrowing.h; only of logits on a device
  const std::vector<Input>& inputs() const { return inputs_; }

  Tensor wrap(ggml_tensor* node) { return {*this, node}; }
  Tensor wrap(const Weight& weight) { return on(weight.device, wrap(weight.tensor)); }
  Tensor on(Device device, Tensor node) {
    placement.settle(node, device);
    return node;
  }
  // For a dry run: a tensor like `node`, on a device that could not compute it.
  Tensor stand_in(Device device, Tensor node) { return on(device, node.apply(ggml_dup_tensor)); }
  // A weight as F32, for a block that runs on `device`.
  const Weight& floats_for(Device device, const Weights& weight);
  // The optional bias of a layer whose weight is on `device`.
  const Weight* bias_of(const Weights& layer, Device device);
  Tensor input(ggml_type type, std::array<int64_t, 4> sizes, Fill fill);
  Tensor input(ggml_type type, int64_t width, int64_t height, Fill fill) {
    return input(type, {width, height, 1, 1}, std::move(fill));
  }
  // A vector for a block on `device`, which every graph shares that asks for the same key.
  Tensor constant(Device device, const std::string& key, ggml_type type, int64_t size, Fill fill);
  Tensor tokens() { return tokens_; }
  Tensor positions() { return positions_; }
  Tensor segments();
  bool is_segments(Tensor ids) const { return ids == segments_; }
  // An F32 [width, n_rows] node that runs our code. If it streams weights, `starts` says where each thread
  // begins.
  Tensor custom(const std::vector<Tensor>& inputs, int64_t width, int64_t n_rows, Reach reach,
                Compute compute, std::vector<Lookahead> starts = {});
  // Of `x`, which has a row for each token, those of the group's slots.
  Tensor rows_of(const SpanGroup& group, Tensor x);
  // Joins what `make` gives for each group of spans, as [width, n_tokens].
  Tensor by_groups(const std::function<Tensor(const SpanGroup&)>& make);
  // The rows of `hidden` that the batch wants logits for.
  Tensor select_outputs(Tensor hidden);
  // After it, for a predictor whose final states are not those that its logits come from.
  void hand_on(Tensor states);
  // In place of both, for a model that has no logits.
  Tensor end_encoder(Tensor hidden);
  bool is_encoder() const { return is_encoder_; }
  // The rows of the output matrix that the shape asks for.
  const Weight& shortened(const Weight& matrix);
  Tensor given_states(int64_t width);
  // The node that `make` builds, made once per graph for each key.
  Tensor shared(const std::string& key, const std::function<Tensor()>& make);

  // In a traced graph, keeps `x` to be read afterwards.
  void watch(const std::string& name, Tensor x);
  const std::vector<std::pair<std::string, ggml_tensor*>>& watched() const { return watched_; }

  size_t next_cache_layer() { return n_cache_layers_++; }
  size_t next_state() { return n_states_++; }

  const Weight* output_matrix = nullptr;
  const ggml_tensor* bare_logits = nullptr;  // its product
  int64_t given_width = 0;

  // See offload.h.
  Device offloads_to = nullptr;
  std::map<std::pair<const Weight*, Device>, Weight> offloaded;
  std::function<void()> wait_for_devices;

  // Exceptions cannot cross ggml, so an operation leaves its own here.
  std::exception_ptr failure;

 private:
  struct Operation {
    Builder* builder;
    Reach reach;
    Compute compute;
    std::vector<Lookahead> starts;
    const Operation* next_to_stream = nullptr;
    bool from_first_output = false;
  };

  static void run_operation(ggml_tensor* out, int thread, int n_threads, void* operation);
  static Operation* operation_of(const ggml_tensor* node);
  Tensor slots_of_rows();
  Tensor select(Tensor x, int64_t count, const std::vector<int32_t>& rows);
  ggml_tensor* add_result(Tensor x);
  void check_ending(Tensor result) const;
  void skip_unwanted_rows();
  void link_streams();

  ggml_context_ptr context_;
  size_t n_foreign_;  // weights, caches and constants, which take places in the graph but none in the context
  ggml_cgraph* graph_;
  std::vector<Input> inputs_;
  std::deque<Operation> operations_;
  std::map<std::string, Tensor> shared_;
  std::vector<std::pair<std::string, ggml_tensor*>> watched_;
  Tensor tokens_, positions_, segments_;
  Tensor final_states_;
  bool is_encoder_ = false;
  Weight shortened_ = {};
  ggml_tensor *logits_ = nullptr, *hidden_ = nullptr, *candidates_ = nullptr;
  size_t n_cache_layers_ = 0, n_states_ = 0;
};

// "[64, 99]"
std::string describe(const ggml_tensor* tensor);

inline Tensor contiguous(Tensor x) { return ggml_is_contiguous(x) ? x : x.apply(ggml_cont); }

// Checks that `x` is F32 [width, rows], and copies it if its channels are not side by side.
Tensor as_rows(Tensor x, const std::string& user);

}  // namespace framework
