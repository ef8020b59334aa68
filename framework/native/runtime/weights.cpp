#include "runtime/weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "framework/simd.h"

namespace framework {
namespace {

constexpr size_t kAlignment = 64;

// The buffer type in which ggml would reorder this matrix for its own kernels, if there is one.
ggml_backend_buffer_type_t find_ggml_repack(const ggml_tensor* matrix) {
  ggml_backend_reg_t registry = ggml_backend_cpu_reg();
  ggml_backend_dev_t device = ggml_backend_reg_dev_get(registry, 0);
  const auto list = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(registry, "ggml_backend_dev_get_extra_bufts"));
  for (auto* type = list ? list(device) : nullptr; type && *type; ++type) {
    const ggml_context_ptr context = new_context(3);
    const ggml_backend_buffer_ptr empty(ggml_backend_buft_alloc_buffer(*type, 0));
    ggml_tensor* probe = ggml_dup_tensor(context.get(), matrix);
    probe->buffer = empty.get();
    ggml_tensor* x = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, matrix->ne[0], 512);
    if (ggml_backend_dev_supports_op(device, ggml_mul_mat(context.get(), probe, x))) return *type;
  }
  return nullptr;
}

bool is_computable(ggml_type type) {
  return type >= 0 && type < GGML_TYPE_COUNT && ggml_get_type_traits_cpu(type)->vec_dot &&
         (type == GGML_TYPE_F32 || ggml_get_type_traits(type)->to_float);
}

int64_t row_step(const Weight& weight) {
  if (!weight.product) return weight.ggml_repack ? weight.rows() : 1;
  // A write starts at a panel, and each matrix of a stack starts a new one.
  return weight.n_matrices() > 1 && weight.height() % kernels::kPanelRows ? weight.height()
                                                                          : kernels::kPanelRows;
}

bool can_serve(const Weight& weight, int uses) {
  if (!ggml_is_matrix(weight.tensor) && (uses & (kMatrix | kTable))) return false;
  return uses == kMatrix || uses == kStack ? can_multiply(weight.device, weight.tensor)
         : uses == kTable                  ? can_gather(weight.device, weight.tensor)
                                           : !(uses & kReadByKernels);
}

// Several times as fast as ggml's, which the compiler cannot vectorise.
FRAMEWORK_KERNEL void round_to_q4_0(std::span<const float> values, std::byte* out) {
  for (const float* x = values.data(); x < values.data() + values.size(); x += 32, out += 18) {
    uint32_t largest = 0;  // with the sign as its lowest bit, so that the magnitude decides
#pragma GCC unroll 1
    for (int i = 0; i < 32; ++i) largest = std::max(largest, std::rotl(std::bit_cast<uint32_t>(x[i]), 1));
    const float scale = std::bit_cast<float>(std::rotr(largest, 1)) / -8, inverse = 1 / scale;
    const auto level = [&](float value) {
      return int(std::min(15.f, std::max(0.f, value * inverse + 8.5f)));
    };
    uint8_t nibbles[16];
#pragma GCC unroll 1
    for (int i = 0; i < 16; ++i) nibbles[i] = level(x[i]) | level(x[i + 16]) << 4;
    const ggml_fp16_t half = ggml_fp32_to_fp16(scale);
    std::memcpy(out, &half, 2), std::memcpy(out + 2, nibbles, 16);
  }
}

bool read_exactly(int file, int64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count = pread(file, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    out = out.subspan(count);
    offset += count;
  }
  return true;
}

bool is_float_vector(const Weight& weight) { return (weight.uses & kFloats) && weight.rows() == 1; }

bool holds_nan(std::span<const std::byte> floats) {
  for (size_t at = 0; at < floats.size(); at += sizeof(float)) {
    float value;
    std::memcpy(&value, floats.data() + at, sizeof value);
    if (std::isnan(value)) return true;
  }
  return false;
}

}  // namespace

void dequantise(ggml_type type, const void* data, int64_t count, float* out) {
  if (!is_computable(type)) throw Error("this ggml cannot read tensor type " + std::to_string(type));
  switch (type) {
    case GGML_TYPE_F32:
      return void(std::memcpy(out, data, count * sizeof(float)));
    case GGML_TYPE_F16:
      return ggml_cpu_fp16_to_fp32(static_cast<const ggml_fp16_t*>(data), out, count);
    default:
      return ggml_get_type_traits(type)->to_float(data, out, count);
  }
}

void Weight::read_row(int64_t row, float* out) const {
  if (!product) return dequantise(tensor->type, data + row * row_bytes(), width(), out);
  std::vector<std::byte> blocks(row_bytes());
  const auto [matrix, within] = std::div(row, height());
  const std::byte* panel = data + matrix * matrix_bytes() + within / kernels::kPanelRows * panel_bytes();
  product->unpack(panel, within % kernels::kPanelRows, row_bytes(), blocks.data());
  dequantise(tensor->type, blocks.data(), width(), out);
}

void Weight::pack(int64_t first_row, int64_t n_rows, const std::byte* rows) const {
  for (int64_t done = 0, count; done < n_rows; done += count) {
    const auto [matrix, row] = std::div(first_row + done, height());
    count = std::min<int64_t>({kernels::kPanelRows, height() - row, n_rows - done});
    product->pack(rows + done * row_bytes(), row_bytes(), count,
                  data + matrix * matrix_bytes() + row / kernels::kPanelRows * panel_bytes());
  }
}

WeightStore::WeightStore(const std::vector<Declaration>& declarations, SharedWeights shared)
    : context_(new_context(2 * declarations.size() + 1)), shared_(std::move(shared)) {
  for (const auto& [name, type, shape, device] : declarations) {
    if (!is_computable(type))
      throw Error(name + " has type " + std::to_string(type) + ", which this ggml lacks");
    const bool positive = std::ranges::all_of(shape, [](int64_t size) { return size > 0; });
    if (shape.empty() || shape.size() > GGML_MAX_DIMS || !positive || shape[0] % ggml_blck_size(type) != 0) {
      throw Error(name + " has an impossible shape");
    }
    weights_.emplace(name, Weight{ggml_new_tensor(context_.get(), type, shape.size(), shape.data()), device});
    order_.push_back(name);
    if (device && std::ranges::find(devices_, device) == devices_.end()) devices_.push_back(device);
  }
}

Weight& WeightStore::find(const std::string& name) {
  const auto found = weights_.find(name);
  if (found == weights_.end()) throw Error("the tensor " + name + " is missing");
  return found->second;
}

const Weight& WeightStore::use(const std::string& name, int uses) {
  if (const auto shared = shared_.find(name); planned_ || shared != shared_.end()) {
    const Weight& weight = shared != shared_.end() ? *shared->second : find(name);
    if ((weight.uses & uses) != uses) throw Error("the model did not use " + name + " this way when loading");
    return weight;
  }
  Weight& weight = find(name);
  if ((uses & kFloats) && weight.tensor->type != GGML_TYPE_F32) {
    weight.tensor = ggml_new_tensor(context_.get(), GGML_TYPE_F32, GGML_MAX_DIMS, weight.tensor->ne);
  }
  if (weight.device && !can_serve(weight, uses)) weight.device = nullptr;
  weight.uses |= uses;
  return weight;
}

std::vector<Demand> WeightStore::plan(const kernels::Kernels* kernels, bool keeps_floats) {
  planned_ = true;
  std::vector<Demand> demands;
  for (const std::string& name : order_) {
    Weight& weight = find(name);
    if (!weight.uses) continue;
    if (weight.device) {
      demands.push_back({name, weight.tensor->type, 1, false, weight.device});
      continue;
    }
    if (kernels && ((weight.uses & ~kTable) == kMatrix || weight.uses == kStack))
      weight.product = kernels->product(weight.tensor->type, keeps_floats);
    if (!kernels && weight.uses == kMatrix) weight.ggml_repack = find_ggml_repack(weight.tensor);
    demands.push_back(
        {name, weight.tensor->type, row_step(weight), !weight.product && !weight.ggml_repack, nullptr});
  }
  return demands;
}

bool WeightStore::borrow(const std::string& name, int file, int64_t offset) {
  Weight& weight = find(name);
  const int64_t field_bytes = ggml_type_size(weight.tensor->type) % 4 == 0 ? 4 : 2;
  if (weight.device || weight.data || offset % field_bytes != 0) return false;
  const size_t size = ggml_nbytes(weight.tensor);
  Mapping pages(file, offset, size);
  if (!pages.data()) return false;
  weight.data = borrowed_.emplace_back(std::move(pages)).data();
  weight.product = nullptr, weight.ggml_repack = nullptr;
  // ggml wants a buffer aligned, but not the tensors in it.
  const size_t before = offset % kAlignment;
  weight.buffer.reset(ggml_backend_cpu_buffer_from_ptr(weight.data - before, before + size));
  ggml_backend_tensor_alloc(weight.buffer.get(), weight.tensor, weight.data);
  return true;
}

bool WeightStore::guard_borrowed() const {
  if (!borrowed_.empty()) Mapping::guard();
  return std::ranges::none_of(borrowed_, &Mapping::is_lost);
}

void WeightStore::allocate_on_devices() {
  for (const Device device : devices_) {
    ggml_context_ptr context = new_context(order_.size());
    size_t total = 0;
    for (const std::string& name : order_) {
      Weight& weight = find(name);
      if (!weight.uses || weight.device != device) continue;
      weight.tensor = ggml_set_name(ggml_dup_tensor(context.get(), weight.tensor), name.c_str());
      total += weight.bytes();
    }
    if (total == 0) continue;
    auto& [tensors, buffer] = on_devices_.emplace_back(std::move(context), nullptr);
    buffer = allocate_on(device, tensors.get(), std::to_string(ceil_div(total, 1 << 20)) + " MiB of weights");
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  }
}

void WeightStore::allocate(bool interleave) {
  if (arena_.data() || !on_devices_.empty()) throw Error("the weights are already allocated");
  allocate_on_devices();
  std::vector<Weight*> ours;
  size_t total = 0;
  for (const std::string& name : order_) {
    Weight& weight = find(name);
    if (!weight.uses || weight.data || weight.device) continue;
    if (!weight.ggml_repack) {
      ours.push_back(&weight);
      total += round_up(weight.bytes(), kAlignment);
      continue;
    }
    const size_t size = ggml_backend_buft_get_alloc_size(weight.ggml_repack, weight.tensor);
    weight.buffer.reset(ggml_backend_buft_alloc_buffer(weight.ggml_repack, size));
    if (!weight.buffer) throw std::bad_alloc();
    weight.data = static_cast<std::byte*>(ggml_backend_buffer_get_base(weight.buffer.get()));
    ggml_backend_tensor_alloc(weight.buffer.get(), weight.tensor, weight.data);
  }
  if (ours.empty()) return;
  arena_ = Memory(total, /*huge_pages=*/true);
  if (interleave) arena_.interleave();
  std::byte* next = arena_.data();
  for (Weight* weight : ours) {
    weight->data = next;
    if (!weight->product) weight->buffer = place(weight->tensor, next);
    next += round_up(weight->bytes(), kAlignment);
  }
}

// The system clears a huge page on the thread that first touches it, while any other that wants it waits.
// Touching many at once lets all threads clear.
void WeightStore::touch_through(const std::byte* end, Workers& workers) {
  constexpr size_t kHugePage = 2 << 20;
  while (touched_ < arena_.size() && arena_.data() + touched_ < end) {
    const int64_t n_pages =
        std::min<int64_t>(8 * workers.count(), ceil_div(arena_.size() - touched_, kHugePage));
    workers.run(n_pages, [&](int64_t page) {
      auto* byte = reinterpret_cast<unsigned char*>(arena_.data() + touched_ + page * kHugePage);
      __atomic_fetch_or(byte, 0, __ATOMIC_RELAXED);
    });
    touched_ += n_pages * kHugePage;
  }
}

// Some backends rearrange a tensor as they take it in, and so need it whole.
void WeightStore::write_to_device(const Weight& weight, size_t offset, std::span<const std::byte> data) {
  if (is_remote(weight.device) || data.size() == weight.bytes())
    return ggml_backend_tensor_set(weight.tensor, data.data(), offset, data.size());
  if (staged_.size() != weight.bytes()) staged_ = Memory(weight.bytes(), /*huge_pages=*/true);
  std::ranges::copy(data, staged_.data() + offset);
  if (offset + data.size() < staged_.size()) return;
  ggml_backend_tensor_set(weight.tensor, staged_.data(), 0, staged_.size());
  staged_ = {};
}

const Weight& WeightStore::find_rows(const std::string& name, int64_t first_row, int64_t n_rows) {
  const Weight& weight = find(name);
  const int64_t step = row_step(weight);
  if (!(weight.data || weight.tensor->buffer) || first_row < 0 || n_rows < 0 || first_row % step != 0 ||
      first_row + n_rows > weight.rows() || (n_rows % step != 0 && first_row + n_rows != weight.rows())) {
    throw Error("these rows do not fit " + name);
  }
  return weight;
}

void WeightStore::write(const std::string& name, int64_t first_row, std::span<const std::byte> data,
                        Workers& workers) {
  const size_t row_bytes = find(name).row_bytes();
  if (data.size() % row_bytes != 0) throw Error("these rows do not fit " + name);
  const int64_t n_rows = data.size() / row_bytes;
  const Weight& weight = find_rows(name, first_row, n_rows);
  if (is_float_vector(weight) && holds_nan(data)) has_damaged_vector_ = true;
  if (weight.device) return write_to_device(weight, first_row * row_bytes, data);
  if (!weight.ggml_repack) touch_through(weight.data + (first_row + n_rows) * row_bytes, workers);
  if (!weight.product)
    return ggml_backend_tensor_set(weight.tensor, data.data(), first_row * row_bytes, data.size());
  const int64_t step = row_step(weight);
  workers.run(ceil_div(n_rows, step), [&](int64_t panel) {
    const int64_t first = panel * step;
    weight.pack(first_row + first, std::min(step, n_rows - first), data.data() + first * row_bytes);
  });
}

bool WeightStore::read(const std::string& name, int64_t first_row, int64_t n_rows, int file, int64_t offset,
                       Workers& workers) {
  const Weight& weight = find_rows(name, first_row, n_rows);
  const size_t row_bytes = weight.row_bytes();
  // A piece is packed while it is still in the cache of the thread that read it.
  constexpr size_t kPieceBytes = 128 << 10;
  const int64_t piece_rows =
      round_up(ceil_div(kPieceBytes, row_bytes), weight.product ? row_step(weight) : 1);
  const int64_t n_threads = std::min<int64_t>(workers.count(), ceil_div(n_rows, piece_rows));
  const bool is_staged = weight.device || weight.ggml_repack || is_float_vector(weight);
  const int64_t scratch_rows = is_staged ? n_rows : weight.product ? n_threads * piece_rows : 0;
  const auto scratch = std::make_unique_for_overwrite<std::byte[]>(scratch_rows * row_bytes);
  if (!is_staged) touch_through(weight.data + (first_row + n_rows) * row_bytes, workers);

  std::atomic<int64_t> next = 0;
  std::atomic<bool> is_whole = true;
  workers.run(n_threads, [&](int64_t thread) {
    for (int64_t first; (first = next.fetch_add(piece_rows)) < n_rows;) {
      const int64_t count = std::min(piece_rows, n_rows - first);
      std::byte* rows = is_staged        ? scratch.get() + first * row_bytes
                        : weight.product ? scratch.get() + thread * piece_rows * row_bytes
                                         : weight.data + (first_row + first) * row_bytes;
      if (!read_exactly(file, offset + first * row_bytes, {rows, count * row_bytes}))
        is_whole = false;
      else if (!is_staged && weight.product)
        weight.pack(first_row + first, count, rows);
    }
  });
  if (is_whole && is_staged) write(name, first_row, {scratch.get(), n_rows * row_bytes}, workers);
  return is_whole;
}

void WeightStore::round_from(const Weight& source, const std::string& name, int64_t first_row, int64_t n_rows,
                             Workers& workers) {
  const Weight& weight = find_rows(name, first_row, n_rows);
  if (!weight.product || weight.tensor->type != GGML_TYPE_Q4_0 || !source.data || source.ggml_repack ||
      !ggml_are_same_shape(source.tensor, weight.tensor)) {
    throw Error(name + " cannot be rounded from that weight");
  }
  touch_through(weight.data + (first_row + n_rows) * weight.row_bytes(), workers);
  const int64_t step = row_step(weight);
  workers.run(ceil_div(n_rows, step), [&](int64_t panel) {
    const int64_t first = first_row + panel * step, count = std::min(step, first_row + n_rows - first);
    std::vector<float> values(weight.width());
    std::vector<std::byte> rows(count * weight.row_bytes());
    for (int64_t i = 0; i < count; ++i) {
      source.read_row(first + i, values.data());
      round_to_q4_0(values, &rows[i * weight.row_bytes()]);
    }
    weight.pack(first, count, rows.data());
  });
}

void WeightStore::lock_in_memory() const {
  for (const auto& [name, weight] : weights_) {
    if (weight.data && mlock(weight.data, weight.bytes()) != 0) {
      throw Error(std::string("cannot lock the weights in memory (") + std::strerror(errno) +
                  "); raise the limit with `ulimit -l`, or load without mlock");
    }
  }
}

}  // namespace framework
