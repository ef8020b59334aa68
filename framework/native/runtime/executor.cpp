#include "runtime/executor.h"

namespace framework {
namespace {

constexpr std::chrono::milliseconds kPollInterval(25);

bool is_large(const ggml_tensor* node) {
  switch (node->op) {
    case GGML_OP_GET_ROWS:
      return node->type == GGML_TYPE_I32;  // pages of the cache
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
      return ggml_nelements(node) * node->src[0]->ne[0] >= 1 << 19;
    case GGML_OP_FLASH_ATTN_EXT:
      return true;
    default:
      return !only_views(node) && ggml_nelements(node) >= 1 << 17;
  }
}

}  // namespace

std::vector<ggml_backend_ptr> start_backends(const std::vector<Device>& devices) {
  constexpr size_t kMostDevices = 15;  // the scheduler's limit
  if (devices.size() > kMostDevices)
    throw Error("a model can use at most " + std::to_string(kMostDevices) + " devices");
  std::vector<ggml_backend_ptr> backends;
  for (const Device device : devices) {
    if (!backends.emplace_back(ggml_backend_dev_init(device, nullptr)))
      throw Error("cannot start " + name_of(device));
  }
  return backends;
}

Executor::Executor(std::span<const ggml_backend_ptr> backends, size_t capacity)
    : capacity_(capacity), cpu_(ggml_backend_cpu_init()) {
  ggml_backend_buffer_type_t pinned = nullptr;  // host memory that a GPU copies to and from faster
  for (const ggml_backend_ptr& backend : backends) {
    const Device device = ggml_backend_get_device(backend.get());
    backends_.push_back(devices_[device] = backend.get());
    memories_.push_back(ggml_backend_dev_buffer_type(device));
    if (!pinned) pinned = ggml_backend_dev_host_buffer_type(device);
  }
  backends_.push_back(cpu_.get());
  memories_.push_back(pinned ? pinned : ggml_backend_cpu_buffer_type());
  ggml_backend_cpu_set_abort_callback(
      cpu_.get(), [](void* self) { return static_cast<Executor*>(self)->must_abort(); }, this);
  // The scheduler's own worst case, which it asks malloc for unchecked.
  constexpr size_t kTensorsPerNode = 64;
  require_memory(capacity * kTensorsPerNode * ggml_tensor_overhead());
  scheduler_.reset(
      ggml_backend_sched_new(backends_.data(), memories_.data(), backends_.size(), capacity, false, false));
}

size_t Executor::bytes() const {
  size_t total = 0;
  for (ggml_backend_t backend : backends_)
    total += ggml_backend_sched_get_buffer_size(scheduler_.get(), backend);
  return total;
}

void Executor::check(const Builder& program) const {
  for (int i = 0; i < ggml_graph_n_nodes(program.graph()); ++i) {
    const ggml_tensor* node = ggml_graph_node(program.graph(), i);
    if (!ggml_backend_supports_op(cpu_.get(), node)) {
      throw Error(std::string("ggml cannot compute ") + ggml_op_desc(node) + " of " + describe(node));
    }
  }
}

void Executor::assign(Builder& program) {
  ggml_backend_sched_reset(scheduler_.get());
  for (int i = 0; !devices_.empty() && i < ggml_graph_n_nodes(program.graph()); ++i) {
    ggml_tensor* node = ggml_graph_node(program.graph(), i);
    if (only_views(node)) continue;
    const Device device = program.placement.of(node);
    // Only a node that writes in place has no choice of device.
    if (device && node->view_src && !ggml_backend_dev_supports_op(device, node))
      throw Error(name_of(device) + " cannot compute " + ggml_op_desc(node) + " in place");
    ggml_backend_sched_set_tensor_backend(scheduler_.get(), node, device ? devices_.at(device) : cpu_.get());
  }
}

void Executor::reserve(Builder& program) {
  if (places_activations(program)) return;
  assign(program);
  const Wiring wiring(program.graph());
  if (ggml_backend_sched_reserve(scheduler_.get(), program.graph())) {
    wiring.restore();
    constexpr size_t kMostKnown = 256;
    if (fitting_.size() == kMostKnown) fitting_.pop_back();
    return fitting_.push_front(program.shape);
  }
  fitting_.clear();
  // The backends are served in order, and the one that failed is left with nothing.
  for (int i = 0; i < int(devices_.size()); ++i) {
    ggml_backend_t backend = ggml_backend_sched_get_backend(scheduler_.get(), i);
    if (ggml_backend_sched_get_buffer_size(scheduler_.get(), backend) == 0)
      throw full(ggml_backend_get_device(backend),
                 "a batch of " + std::to_string(program.shape.n_tokens) + " tokens");
  }
  throw OutOfMemory();
}

void Executor::load(Builder& program) {
  program_ = &program;
  program.wait_for_devices = [this] { std::ranges::for_each(backends_, ggml_backend_synchronize); };
  stretches_.clear();
  for (int i = 0; i < ggml_graph_n_nodes(program.graph()); ++i) {
    const ggml_tensor* node = ggml_graph_node(program.graph(), i);
    if (program.placement.of(node)) continue;
    const bool ours = node->op == GGML_OP_CUSTOM && node->extra;
    const bool before = !stretches_.empty() && stretches_.back().on_ggml_threads;
    const bool wide = !ours && (before || is_large(node));
    if (stretches_.empty() || wide != before) stretches_.push_back({wide, node});
    stretches_.back().last = node;
  }
  if (stretches_.empty()) stretches_.push_back({false, nullptr});
  if (places_activations(program)) activations_.place(program.graph());
  assign(program);
  // The scheduler asks about each node before computing it, and ends a stretch where the answer is yes. That
  // also keeps devices from seeing that a graph is the same as the last, so it is asked only if need be.
  const auto ends_stretch = [](ggml_tensor* node, bool asking, void* data) {
    auto& self = *static_cast<Executor*>(data);
    if (asking) return self.stretch_ < self.stretches_.size() && node == self.stretches_[self.stretch_].last;
    if (++self.stretch_ < self.stretches_.size())
      self.use_ggml_threads(self.stretches_[self.stretch_].on_ggml_threads);
    return true;
  };
  ggml_backend_sched_set_eval_callback(scheduler_.get(), stretches_.size() > 1 ? +ends_stretch : nullptr,
                                       this);
  const auto wiring = devices_.empty() ? std::nullopt : std::optional(Wiring(program.graph()));
  if (!ggml_backend_sched_alloc_graph(scheduler_.get(), program.graph())) throw OutOfMemory();
  if (wiring) traffic_ = wiring->traffic();
}

void Executor::use_ggml_threads(bool wanted) {
  wanted = wanted && n_ggml_threads_ > 1;
  ggml_backend_cpu_set_threadpool(cpu_.get(), wanted ? workers_->ggml_threads() : nullptr);
  ggml_backend_cpu_set_n_threads(cpu_.get(), wanted ? n_ggml_threads_ : 1);
}

bool Executor::must_abort() {
  if (program_->failure) return true;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_poll_) return false;
  next_poll_ = now + kPollInterval;
  try {
    return (*should_stop_)();
  } catch (...) {
    program_->failure = std::current_exception();
    return true;
  }
}

bool Executor::run(Workers& workers, const ShouldStop& should_stop) {
  for (const auto& [tensor, fill] : program_->inputs()) {
    if (!tensor->buffer) continue;  // the model does not use it
    staging_.resize(ggml_nbytes(tensor));
    fill(staging_.data());
    ggml_backend_tensor_set(tensor, staging_.data(), 0, staging_.size());
  }
  workers_ = &workers;
  should_stop_ = &should_stop;
  next_poll_ = std::chrono::steady_clock::now() + kPollInterval;
  n_ggml_threads_ = throttle_.allowed(workers.count());
  use_ggml_threads(stretches_[stretch_ = 0].on_ggml_threads);
  const bool only_spins = devices_.empty() && !program_->resources.kernels &&
                          stretches_.back().on_ggml_threads && stretches_.size() <= 2;
  if (only_spins) throttle_.start();
  const ggml_status status = ggml_backend_sched_graph_compute(scheduler_.get(), program_->graph());
  if (only_spins) throttle_.stop(n_ggml_threads_);
  use_ggml_threads(false);  // the next user of these threads may be another model

  if (program_->failure) std::rethrow_exception(std::exchange(program_->failure, nullptr));
  if (status == GGML_STATUS_ALLOC_FAILED) throw OutOfMemory();
  if (status == GGML_STATUS_FAILED) throw Error("ggml failed to compute the graph");
  return status == GGML_STATUS_SUCCESS;
}

}  // namespace framework
