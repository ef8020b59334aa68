#include "runtime/offload_policy.h"

#include <bit>
#include <chrono>
#include <cmath>

#include "runtime/multiplier.h"

namespace framework {
namespace {

using kernels::kGroupRows, kernels::kPanelRows, kernels::kTileTokens;

constexpr int64_t kLeastTokens = 32;    // of a pass: fewer are generating, and wait for memory either way
constexpr double kLeastWork = 1 << 26;  // multiplications: fewer are done before a device has answered
constexpr int64_t kMostTimedTokens = 2048;
constexpr size_t kMostTimedBytes = 16 << 20;
constexpr double kEnoughSeconds = 0.004;   // a trial that takes so long needs no larger sample
constexpr double kWorthwhile = 0.8;        // of the CPU's time
constexpr size_t kSpareBytes = 256 << 20;  // for what a backend allocates by itself

// The first run may compile a kernel, and any may lose its core.
double quickest_seconds(auto work) {
  std::chrono::duration<double> quickest = std::chrono::hours(1);
  for (int run = 0; run < 3; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    quickest = std::min<decltype(quickest)>(quickest, std::chrono::steady_clock::now() - start);
  }
  return quickest.count();
}

// One product, computed each way on the first rows of a matrix.
class Race {
 public:
  Race(const Weight& matrix, int64_t n_tokens, int n_threads)
      : matrix_(matrix), n_tokens_(n_tokens), x_(n_tokens * matrix.width(), 0.5f), workers_(n_threads) {}

  double cpu_seconds_per_row(const kernels::Kernels* kernels) {
    return per_row([&](const Weight& sample, std::span<float> y, ggml_context*) {
      const Multipliers product(kernels, {{&sample, nullptr, nullptr}}, Combine::kSideBySide);
      const int64_t size = tile_size_for(n_tokens_);
      const Memory tile(size * product.bytes_per_token);
      for (int t = 0; t < size; ++t) product.prepare(&x_[t * sample.width()], t, size, tile.data());
      const double seconds = quickest_seconds([&] {
        workers_.run(product.n_groups, [&](int64_t group) {
          float* rows[kTileTokens];
          for (int t = 0; t < size; ++t) rows[t] = &y[t * sample.height()];
          product.compute(product.locate(group), 0, tile.data(), size, rows);
        });
      });
      return seconds * n_tokens_ / size;
    });
  }

  double device_seconds_per_row(Device device) {
    const ggml_backend_ptr backend(ggml_backend_dev_init(device, nullptr));
    const ggml_backend_buffer_type_t pinned = ggml_backend_dev_host_buffer_type(device);
    return per_row([&](const Weight& sample, std::span<float> y, ggml_context* context) -> double {
      ggml_tensor *weights = sample.tensor,
                  *x = ggml_new_tensor_2d(context, GGML_TYPE_F32, sample.width(), n_tokens_),
                  *product = ggml_mul_mat(context, weights, x);
      if (affords_precision(device, matrix_.tensor)) choose_precision(device, product);
      ggml_cgraph* graph = ggml_new_graph_custom(context, 4, false);
      ggml_build_forward_expand(graph, product);
      const ggml_backend_buffer_ptr there(
          ggml_backend_alloc_ctx_tensors_from_buft(context, ggml_backend_dev_buffer_type(device))),
          here(ggml_backend_buft_alloc_buffer(pinned ? pinned : ggml_backend_cpu_buffer_type(),
                                              ggml_nbytes(weights)));
      if (!backend || !there || !here) return INFINITY;
      auto* unpacked = static_cast<std::byte*>(ggml_backend_buffer_get_base(here.get()));
      // The experts of a layer share one input and one result, which are small beside them.
      const bool is_stack = matrix_.n_matrices() > 1;
      ggml_backend_tensor_set(x, x_.data(), 0, ggml_nbytes(x));
      bool failed = false;
      const double seconds = quickest_seconds([&] {
        unpack(sample, unpacked, workers_);
        ggml_backend_tensor_set(weights, unpacked, 0, ggml_nbytes(weights));
        if (!is_stack) ggml_backend_tensor_set(x, x_.data(), 0, ggml_nbytes(x));
        failed |= ggml_backend_graph_compute(backend.get(), graph) != GGML_STATUS_SUCCESS;
        ggml_backend_tensor_get(product, y.data(), 0, is_stack ? sizeof(float) : y.size_bytes());
      });
      return failed ? INFINITY : seconds;
    });
  }

 private:
  // The sample grows until it can be timed, so that a slow device costs little to find out.
  double per_row(auto time) const {
    const int64_t all_rows = matrix_.n_matrices() * matrix_.groups() * kGroupRows,
                  most = std::min(all_rows,
                                  round_up(ceil_div(kMostTimedBytes, matrix_.row_bytes()), kGroupRows));
    for (int64_t n_rows = std::min<int64_t>(most, 2 * kGroupRows);; n_rows = std::min(most, 4 * n_rows)) {
      const ggml_context_ptr context = new_context(8);
      // Panels follow one another through a stack, so the first of them are a packed matrix too.
      const Weight sample = {
          .tensor = ggml_new_tensor_2d(context.get(), matrix_.tensor->type, matrix_.width(), n_rows),
          .device = nullptr,
          .product = matrix_.product,
          .data = matrix_.data};
      std::vector<float> y(n_tokens_ * n_rows);
      const double seconds = time(sample, std::span(y), context.get());
      if (seconds >= kEnoughSeconds || n_rows == most) return seconds / n_rows;
    }
  }

  const Weight& matrix_;
  int64_t n_tokens_;
  std::vector<float> x_;
  Workers workers_;
};

}  // namespace

void unpack(const Weight& matrix, std::byte* out, Workers& workers) {
  const int64_t n_panels = ceil_div(matrix.height(), kPanelRows);
  workers.run(matrix.n_matrices() * n_panels, [&](int64_t task) {
    const auto [index, panel] = std::div(task, n_panels);
    const std::byte* packed = matrix.data + index * matrix.matrix_bytes() + panel * matrix.panel_bytes();
    for (int64_t row = panel * kPanelRows; row < std::min(matrix.height(), (panel + 1) * kPanelRows); ++row) {
      matrix.product->unpack(packed, row % kPanelRows, matrix.row_bytes(),
                             out + (index * matrix.height() + row) * matrix.row_bytes());
    }
  });
}

bool OffloadPolicy::can_send(const Weight& matrix, Device device) {
  if (!matrix.product || !can_multiply(device, matrix.tensor)) return false;
  size_t &largest = largest_sent_[device], free = 0, total = 0;
  if (least_tokens || matrix.bytes() <= largest) return true;
  ggml_backend_dev_memory(device, &free, &total);
  if (free + largest < matrix.bytes() + kSpareBytes) return false;
  largest = matrix.bytes();
  return true;
}

bool OffloadPolicy::pays(const Weight& matrix, Device device, int64_t n_tokens, double share,
                         const kernels::Kernels* kernels, int n_threads) {
  if (least_tokens) return *least_tokens > 0 && n_tokens >= *least_tokens && can_send(matrix, device);
  if (n_tokens < kLeastTokens || n_tokens * share * ggml_nelements(matrix.tensor) < kLeastWork ||
      !matrix.product || !can_multiply(device, matrix.tensor)) {
    return false;
  }
  // Sending costs the same for any batch, so what pays for one pays for all larger ones.
  const int64_t each = std::bit_floor(uint64_t(std::min<double>(n_tokens * share, kMostTimedTokens)));
  Findings& known =
      findings_[{device, matrix.tensor->type, matrix.width(), matrix.height(), matrix.n_matrices()}];
  if (known.loses_up_to < each && each < known.wins_from) {
    Race race(matrix, each, n_threads);
    const bool wins = race.device_seconds_per_row(device) < kWorthwhile * race.cpu_seconds_per_row(kernels);
    (wins ? known.wins_from : known.loses_up_to) = each;
  }
  return each >= known.wins_from && can_send(matrix, device);
}

}  // namespace framework
