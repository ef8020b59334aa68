#include "runtime/builder.h"

namespace framework {

Tensor scan(const std::vector<Tensor>& inputs, int64_t width, int64_t state_size, int parts,
            ScanKernel kernel) {
  if (inputs.empty() || state_size <= 0 || parts <= 0)
    throw Error("scan() needs an input, a state and a part");
  Builder& builder = inputs[0].builder();
  Resources& resources = builder.resources;
  const int64_t offset = builder.next_state(state_size);
  if (builder.dry_run) resources.cache.add_state(state_size);
  if (offset + state_size > resources.cache.state_size())
    throw Error("the model has more state than when loading");

  const auto compute = [=, &resources](const ggml_tensor* out, int64_t) {
    const auto& spans = resources.batch.spans;
    resources.workers->run(spans.size() * parts, [&](int64_t task) {
      const auto& [sequence, first, count] = spans[task / parts];
      kernel(out, {int(task % parts), first, count, sequence->length, sequence->state.data() + offset,
                   sequence->next_state.data() + offset});
    });
  };
  const Tensor result = builder.custom(inputs, width, builder.shape.n_tokens, Reach::kWhole, compute);
  // The state must advance even if nothing reads this result.
  ggml_build_forward_expand(builder.graph(), result);
  return result;
}

}  // namespace framework
