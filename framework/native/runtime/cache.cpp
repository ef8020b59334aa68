#include "runtime/cache.h"

#include <cstring>

#include "runtime/rope.h"
#include "runtime/weights.h"

namespace framework {
namespace {

// Calls visit(cell, count, positions since `first`) for each run of neighbouring cells in [first, end).
template <class Visit>
void each_run(const Sequence& sequence, int64_t first, int64_t end, Visit visit) {
  for (int64_t start = first, stop; start < end; start = stop) {
    stop = round_up(start + 1, kPagePositions);
    while (stop < end && sequence.cell(stop) == sequence.cell(stop - 1) + 1) stop += kPagePositions;
    visit(sequence.cell(start), std::min(stop, end) - start, start - first);
  }
}

void read(const CacheTensor& tensor, const Sequence& sequence, int64_t first, int64_t end, std::byte* rows) {
  each_run(sequence, first, end, [&](int64_t cell, int64_t count, int64_t done) {
    tensor.read(cell, count, rows + done * tensor.cell_bytes());
  });
}

void write(const CacheTensor& tensor, const Sequence& sequence, int64_t first, int64_t end,
           const std::byte* rows) {
  each_run(sequence, first, end, [&](int64_t cell, int64_t count, int64_t done) {
    tensor.write(cell, count, rows + done * tensor.cell_bytes());
  });
}

void turn_keys(const CacheLayer& layer, ggml_type type, int64_t positions, std::span<std::byte> rows) {
  alignas(64) float before[kernels::kMaxHeadSize], after[kernels::kMaxHeadSize],
      angles[kernels::kMaxHeadSize];
  const int size = layer.keys.head_size();
  fill_angles(layer.rope, positions, 1, angles);
  for (size_t at = 0; at < rows.size(); at += layer.keys.row_bytes()) {
    dequantise(type, &rows[at], size, before);
    rotate(layer.rope, angles, before, size, 1, after);
    ggml_get_type_traits_cpu(type)->from_float(after, &rows[at], size);
  }
}

}  // namespace

void Cache::add_layer(const Rope& rope, Device device, int n_heads, int key_size, int value_size) {
  const bool ours = for_our_kernels_ && !device;
  if (device) is_on_devices_ = true;
  layers_.push_back({rope,
                     {type_, ours ? CacheTensor::kKeys : CacheTensor::kGgml, device, n_heads, key_size},
                     {type_, ours ? CacheTensor::kValues : CacheTensor::kGgml, device, n_heads, value_size}});
}

const CacheLayer& Cache::layer(size_t index) const {
  if (index >= layers_.size()) throw Error("the model attends more often than it did when loading");
  return layers_[index];
}

template <class Visit>
void Cache::each_tensor(Visit visit) {
  for (CacheLayer& layer : layers_) visit(layer.keys), visit(layer.values);
}

size_t Cache::bytes_per_token() const {
  size_t bytes = 0;
  for (const auto& [rope, keys, values] : layers_) bytes += keys.cell_bytes() + values.cell_bytes();
  return bytes;
}

size_t Cache::bytes_in_use() const {
  size_t bytes = (users_.size() - free_.size()) * kPagePositions * bytes_per_token();
  for (const auto& [id, held] : sequences_)
    bytes += (held.state.size() + held.next_state.size()) * sizeof(float);
  return bytes;
}

Sequence& Cache::sequence(int id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) throw Error("there is no sequence " + std::to_string(id));
  return found->second;
}

int Cache::create() {
  sequences_[next_id_];
  return next_id_++;
}

int Cache::copy(int id) {
  const Sequence& source = sequence(id);
  sequences_.emplace(next_id_, Sequence{source.length, source.pages, source.state, {}});
  for (int page : source.pages) ++users_[page];
  return next_id_++;
}

void Cache::release(int id) {
  keep_pages(sequence(id), 0);
  sequences_.erase(id);
}

int Cache::new_page() {
  if (!free_.empty()) {
    const int page = free_.extract(free_.begin()).value();
    users_[page] = 1;
    return page;
  }
  if (int(users_.size()) == capacity_) {
    // Tensors move one at a time, so memory never doubles. Untouched pages cost nothing, except on a device.
    constexpr int kLeast = 4 * kCellStep / kPagePositions;
    const int wanted = is_on_devices_ ? capacity_ + capacity_ / 4 : 4 * capacity_;
    const int larger = std::max<int>(round_up(wanted, kLeast), kLeast);
    ++moves_;
    each_tensor([&](CacheTensor& tensor) { tensor.reserve(larger, capacity_); });
    capacity_ = larger;
  }
  users_.push_back(1);
  return users_.size() - 1;
}

void Cache::drop_page(int page) {
  if (--users_[page] == 0) free_.insert(page);
}

// Afterwards the pages of positions [first, end) exist and belong to this sequence alone.
void Cache::own_pages(Sequence& sequence, int64_t first, int64_t end) {
  if (layers_.empty()) return;
  for (size_t i = first / kPagePositions; i < size_t(ceil_div(end, kPagePositions)); ++i) {
    if (i == sequence.pages.size()) {
      sequence.pages.push_back(new_page());
    } else if (const int shared = sequence.pages[i]; users_[shared] > 1) {
      const int page = sequence.pages[i] = new_page();
      each_tensor([&](CacheTensor& tensor) { tensor.copy_page(shared, page); });
      drop_page(shared);
    }
  }
}

void Cache::keep_pages(Sequence& sequence, int64_t length) {
  for (auto& pages = sequence.pages; int64_t(pages.size()) > ceil_div(length, kPagePositions);
       pages.pop_back()) {
    drop_page(pages.back());
  }
  sequence.length = length;
}

void Cache::prepare(Sequence& sequence, int64_t count) {
  own_pages(sequence, sequence.length, sequence.length + count);
  sequence.state.resize(state_size_);
  sequence.next_state.resize(state_size_);
}

void Cache::commit(Sequence& sequence, int64_t count) {
  sequence.length += count;
  sequence.state.swap(sequence.next_state);
}

void Cache::trim(int id, int64_t length) {
  Sequence& held = sequence(id);
  if (length < 0 || length > held.length) throw Error("cannot trim a sequence to more than it holds");
  if (length == held.length) return;
  if (state_size_ > 0 && length > 0) throw Error("a recurrent state cannot go back to an earlier token");
  held.state.clear();
  keep_pages(held, length);
}

void Cache::erase(int id, int64_t first, int64_t count) {
  Sequence& held = sequence(id);
  if (first < 0 || count < 0 || first + count > held.length)
    throw Error("cannot erase past a sequence's end");
  if (state_size_ > 0) throw Error("a recurrent state cannot forget some of its tokens");
  const int64_t length = held.length - count;
  own_pages(held, first, length);
  std::vector<std::byte> rows;
  for (const CacheLayer& layer : layers_) {
    for (const CacheTensor* tensor : {&layer.keys, &layer.values}) {
      rows.resize((length - first) * tensor->cell_bytes());
      read(*tensor, held, first + count, held.length, rows.data());
      if (tensor == &layer.keys) turn_keys(layer, type_, -count, rows);
      write(*tensor, held, first, length, rows.data());
    }
  }
  keep_pages(held, length);
}

size_t Cache::saved_size(int64_t length) const {
  return state_size_ * sizeof(float) + length * bytes_per_token();
}

void Cache::save(int id, std::span<std::byte> out) {
  Sequence& held = sequence(id);
  if (out.size() != saved_size(held.length)) throw Error("the buffer does not fit the sequence");
  held.state.resize(state_size_);
  std::ranges::copy(std::as_bytes(std::span(held.state)), out.begin());
  std::byte* rows = out.data() + saved_size(0);
  each_tensor([&](const CacheTensor& tensor) {
    read(tensor, held, 0, held.length, rows);
    rows += held.length * tensor.cell_bytes();
  });
}

int Cache::restore(int64_t length, std::span<const std::byte> saved) {
  if (length < 0 || length > INT32_MAX || saved.size() != saved_size(length)) {
    throw Error("the saved state has the wrong size for this model and cache type");
  }
  const int id = create();
  Sequence& held = sequence(id);
  try {
    own_pages(held, 0, length);
    held.state.resize(state_size_);
  } catch (...) {
    release(id);
    throw;
  }
  held.length = length;
  std::ranges::copy(saved.first(state_size_ * sizeof(float)),
                    std::as_writable_bytes(std::span(held.state)).begin());
  const std::byte* rows = saved.data() + saved_size(0);
  each_tensor([&](const CacheTensor& tensor) {
    write(tensor, held, 0, length, rows);
    rows += length * tensor.cell_bytes();
  });
  return id;
}

}  // namespace framework
