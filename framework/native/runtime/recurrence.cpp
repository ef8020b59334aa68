// Recurrences: a state for each sequence, which a step reads from one page and writes to another.
#include "runtime/builder.h"

namespace framework {
namespace {

// A step goes through a sequence's tokens in stages, each of which ends at a state that is kept.
int state_before(const Sequence& sequence, size_t stage) {
  if (stage > sequence.earlier_states.size()) return sequence.next_state;
  return stage ? sequence.earlier_states[stage - 1] : sequence.state;
}

Tensor scan_with_kernel(const std::vector<Tensor>& operands, size_t n_inputs, const Recurrence& recurrence,
                        const PagedTensor& states) {
  Builder& builder = operands[0].builder();
  const std::vector<Tensor> inputs(operands.begin(), operands.begin() + n_inputs);
  const std::vector<const ggml_tensor*> parameters(operands.begin() + n_inputs, operands.end());
  const auto compute = [parameters, parts = recurrence.parts, kernel = recurrence.kernel, &states,
                        &resources = builder.resources](const ggml_tensor* out, int64_t) {
    const auto& spans = resources.batch.spans;
    const auto floats = [&](int page) { return reinterpret_cast<float*>(states.piece(page)); };
    size_t last_round = 0;
    for (const auto& span : spans)
      last_round = std::max(last_round, span.sequence->n_borrowed + span.sequence->earlier_states.size());
    // In rounds, since a part may read all of the state before it, and a branch waits for its trunk's.
    for (size_t round = 0; round <= last_round; ++round) {
      resources.workers->run(spans.size() * parts, [&](int64_t task) {
        const auto& [sequence, first, count] = spans[task / parts];
        const int64_t stage = int64_t(round) - sequence->n_borrowed;
        if (stage < 0 || stage > int64_t(sequence->earlier_states.size())) return;
        const auto& ends = sequence->earlier_lengths;
        const int64_t start = stage ? ends[stage - 1] : sequence->length,
                      end = stage < std::ssize(ends) ? ends[stage] : sequence->length + count;
        kernel(out, parameters,
               {int(task % parts), first + start - sequence->length, end - start, start,
                floats(state_before(*sequence, stage)), floats(state_before(*sequence, stage + 1))});
      });
    }
  };
  return builder.custom(inputs, recurrence.width, builder.shape.n_tokens, Reach::kWhole, compute);
}

// Stage 0's are read, and the others written. What padding leads to goes to the spare page.
Tensor pages_before(Builder& builder, const SpanGroup& group, size_t stage) {
  const auto fill = [&resources = builder.resources, &group, stage](void* data) {
    for (size_t column = 0; column < size_t(group.n_spans); ++column) {
      const Sequence& sequence = *resources.batch.span_at(group, column).sequence;
      const bool is_real =
          column < resources.batch.spans_of(group).size() && stage <= sequence.earlier_states.size() + 1;
      static_cast<int32_t*>(data)[column] =
          is_real || stage == 0 ? state_before(sequence, stage) : resources.cache.spare_state();
    }
  };
  return builder.shared("states " + std::to_string(stage) + " of group " + std::to_string(group.index),
                        [&] { return builder.input(GGML_TYPE_I32, group.n_spans, 1, fill); });
}

Tensor scan_with_ggml(const std::vector<Tensor>& operands, size_t n_inputs, const Recurrence& recurrence,
                      const PagedTensor& states) {
  Builder& builder = operands[0].builder();
  const Tensor all = builder.on(states.device(), builder.wrap(states.matrix()));
  // Before the states are read, or the device's share of the graph would be in two parts and never reused.
  for (Tensor x : std::span(operands).first(n_inputs)) ggml_build_forward_expand(builder.graph(), x);
  return builder.by_groups([&](const SpanGroup& group) {
    Tensor state = all.apply(ggml_get_rows, pages_before(builder, group, 0)), joined;
    std::vector<Tensor> grouped = operands;
    for (Tensor& x : std::span(grouped).first(n_inputs)) x = builder.rows_of(group, x);
    for (int64_t stage = 0, done = 0; stage <= group.n_earlier_states; ++stage) {
      const int64_t length = stage ? 1 : group.n_tokens - group.n_earlier_states;
      std::vector<Tensor> own = grouped;
      for (Tensor& x : std::span(own).first(n_inputs)) {
        x = x.apply(ggml_view_3d, x.width(), length, group.n_spans, x->nb[1], group.n_tokens * x->nb[1],
                    done * x->nb[1]);
        if (length < group.n_tokens) x = x.apply(ggml_cont);  // Some operations take no gaps between spans.
      }
      const auto [result, after] = recurrence.stock(own, state);
      if (ggml_nelements(result) != recurrence.width * length * group.n_spans ||
          ggml_nelements(after) != recurrence.state_size * group.n_spans) {
        throw Error("a recurrence gave " + describe(result) + " and a state of " + describe(after));
      }
      state = contiguous(after).apply(ggml_reshape_2d, recurrence.state_size, group.n_spans);
      ggml_build_forward_expand(builder.graph(),
                                all.apply(ggml_set_rows, state, pages_before(builder, group, stage + 1)));
      const Tensor rows = contiguous(result).apply(ggml_reshape_3d, recurrence.width, length, group.n_spans);
      joined = stage ? joined.apply(ggml_concat, rows, 1) : rows;
      done += length;
    }
    return joined;
  });
}

}  // namespace

Tensor scan(const std::vector<Tensor>& inputs, const std::vector<Weights>& parameters,
            const Recurrence& recurrence) {
  if (inputs.empty() || recurrence.state_size <= 0 || recurrence.parts <= 0)
    throw Error("scan() needs an input, a state and a part");
  Builder& builder = inputs[0].builder();
  Cache& cache = builder.resources.cache;
  if (builder.dry_run) {
    const Device device = parameters.empty()
                              ? builder.placement.of(inputs[0])
                              : builder.resources.weights.use(parameters[0].name(), kFloats).device;
    cache.add_state(recurrence.stock ? device : nullptr, recurrence.state_size);
  }
  const PagedTensor& states = cache.state(builder.next_state());
  if (states.page_bytes() != recurrence.state_size * sizeof(float))
    throw Error("the model has another state than it had when loading");

  std::vector<Tensor> operands;
  for (Tensor x : inputs) {
    operands.push_back(recurrence.stock ? as_rows(x, "scan()") : x);
    if (recurrence.stock && x->ne[1] != builder.shape.n_tokens)
      throw Error("scan() takes a row for every token");
  }
  for (const Weights& each : parameters)
    operands.push_back(builder.wrap(builder.floats_for(states.device(), each)));
  // In a dry run the cache has no tensors yet.
  const bool ggml_form = recurrence.stock && !builder.dry_run && builder.uses_ggml_form(states.device()) &&
                         (states.device() || !recurrence.stock_only_on_devices);
  const Tensor result = ggml_form ? scan_with_ggml(operands, inputs.size(), recurrence, states)
                                  : scan_with_kernel(operands, inputs.size(), recurrence, states);
  // The state must advance even if nothing reads this result.
  ggml_build_forward_expand(builder.graph(), result);
  return builder.dry_run && states.device() ? builder.stand_in(states.device(), result) : result;
}

Tensor scan(const std::vector<Tensor>& inputs, int64_t width, int64_t state_size, int parts,
            ScanKernel kernel) {
  const auto without_parameters = [kernel = std::move(kernel)](const ggml_tensor* out, Parameters,
                                                               const Run& run) { kernel(out, run); };
  return scan(inputs, {}, {width, state_size, parts, without_parameters});
}

}  // namespace framework
