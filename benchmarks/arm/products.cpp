// products ours|ggml WIDTH [TYPE ROWS TOKENS]...: runs each product on one thread, between two calls of
// getppid.
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "kernels/dispatch.h"

namespace {

using namespace framework::kernels;

void run_ours(ggml_type type, int width, int n_rows, int n_tokens) {
  const Product& product = *available().at(0)->product(type, false);
  const int n_blocks = width / product.block_values;
  const size_t panel = size_t(n_blocks) * product.block_bytes * kPanelRows;
  const std::vector<std::byte> weights(panel * n_rows / kPanelRows);
  const std::vector<std::byte> x(size_t(n_tokens) * width / kSlice * product.slice_bytes);
  std::vector<float> sums(n_tokens * kGroupRows), results(sums.size());
  std::vector<float*> lines;
  for (size_t at = 0; at < results.size(); at += kPanelRows) lines.push_back(&results[at]);
  getppid();
  for (size_t at = 0; at < weights.size(); at += 2 * panel) {
    product.multiply(
        {&weights[at], panel, n_blocks, x.data(), n_tokens, sums.data(), lines.data(), int(lines.size())});
    results = sums;
  }
  getppid();
}

// As llama.cpp does, it repacks the weights wherever ggml can.
void run_ggml(ggml_type type, int width, int n_rows, int n_tokens) {
  const ggml_context_ptr context(ggml_init({1 << 20, nullptr, true}));
  ggml_tensor* weights = ggml_new_tensor_2d(context.get(), type, width, n_rows);
  ggml_tensor* x = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, width, n_tokens);
  ggml_tensor* out = ggml_mul_mat(context.get(), weights, x);
  ggml_backend_reg_t registry = ggml_backend_cpu_reg();
  ggml_backend_dev_t device = ggml_backend_reg_dev_get(registry, 0);
  const auto list = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(registry, "ggml_backend_dev_get_extra_bufts"));
  const ggml_backend_buffer_ptr repacked(ggml_backend_buft_alloc_buffer(*list(device), ggml_nbytes(weights)));
  ggml_backend_tensor_alloc(repacked.get(), weights, ggml_backend_buffer_get_base(repacked.get()));
  if (!ggml_backend_dev_supports_op(device, out)) weights->buffer = nullptr, weights->data = nullptr;
  const ggml_backend_buffer_ptr rest(
      ggml_backend_alloc_ctx_tensors_from_buft(context.get(), ggml_backend_cpu_buffer_type()));
  ggml_backend_buffer_clear(repacked.get(), 0), ggml_backend_buffer_clear(rest.get(), 0);

  ggml_cgraph* graph = ggml_new_graph(context.get());
  ggml_build_forward_expand(graph, out);
  ggml_cplan plan = ggml_graph_plan(graph, 1, nullptr);
  std::vector<uint8_t> work(plan.work_size);
  plan.work_data = work.data();
  ggml_graph_compute(graph, &plan);  // the first run also binds symbols
  getppid();
  ggml_graph_compute(graph, &plan);
  getppid();
}

}  // namespace

int main(int count, char** arguments) {
  const auto number = [&](int i) { return std::stoi(arguments[i]); };
  const auto run = arguments[1] == std::string("ours") ? run_ours : run_ggml;
  for (int i = 3; i + 2 < count; i += 3) run(ggml_type(number(i)), number(2), number(i + 1), number(i + 2));
}
