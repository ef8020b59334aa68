#include "runtime/cache.h"

#include <utility>

namespace framework {

void Cache::add_layer(const Attention& attention, Device device, int key_size, int value_size,
                      bool is_latent) {
  if (is_sealed_) return;
  if (device) is_on_devices_ = true;
  const size_t index = std::ranges::find(pools_, attention.window, &WindowPool::window) - pools_.begin();
  if (index == pools_.size()) pools_.emplace_back(attention.window);
  const auto tensor = [&](CacheTensor::Layout ours, int size) {
    return CacheTensor(type_, for_our_kernels_ && !device ? ours : CacheTensor::kGgml, device,
                       attention.n_head_kv, size);
  };
  CacheLayer& layer = layers_.emplace_back(CacheLayer{
      int(index), attention.rope, tensor(is_latent ? CacheTensor::kValues : CacheTensor::kKeys, key_size),
      std::nullopt, is_latent ? value_size : 0});
  pools_[index].add(layer.keys);
  if (!is_latent) pools_[index].add(layer.values.emplace(tensor(CacheTensor::kValues, value_size)));
}

void Cache::add_state(Device device, int64_t size) {
  if (is_sealed_) return;
  if (device) is_on_devices_ = true;
  state_pool_.add(states_.emplace_back(device, GGML_TYPE_F32, size, 1));
}

const CacheLayer& Cache::layer(size_t index) const {
  if (index >= layers_.size()) throw Error("the model attends more often than it did when loading");
  return layers_[index];
}

const PagedTensor& Cache::state(size_t index) const {
  if (index >= states_.size()) throw Error("the model has more state than it had when loading");
  return states_[index];
}

int Cache::moves() const {
  int moves = state_pool_.moves();
  for (const PagePool& pool : pools_) moves += pool.moves();
  return moves;
}

std::vector<PageCost> Cache::page_costs() const {
  std::map<std::pair<int, Device>, size_t> totals;
  const auto add = [&](int window, const PagePool& pool) {
    for (const PagedTensor* tensor : pool.tensors())
      totals[{window, tensor->device()}] += tensor->page_bytes();
  };
  add(-1, state_pool_);
  for (const WindowPool& pool : pools_) add(pool.window, pool);
  std::vector<PageCost> costs;
  for (const auto& [key, bytes] : totals) costs.push_back({key.first, key.second, bytes});
  return costs;
}

size_t Cache::bytes_in_use() const {
  size_t bytes = std::max(state_pool_.bytes_in_use(), state_pool_.page_bytes()) - state_pool_.page_bytes();
  for (const PagePool& pool : pools_) bytes += pool.bytes_in_use();
  return bytes;
}

size_t Cache::bytes_resident() const {
  size_t bytes = bytes_in_use() + state_pool_.bytes_to_give_back();
  for (const PagePool& pool : pools_) bytes += pool.bytes_to_give_back();
  return bytes;
}

size_t Cache::bytes_mapped() const {
  size_t bytes = state_pool_.capacity() * state_pool_.page_bytes();
  for (const PagePool& pool : pools_) bytes += pool.capacity() * pool.page_bytes();
  return bytes;
}

size_t Cache::bytes_held(std::span<const int> ids) {
  std::set<int> states = {0};
  for (int id : ids) states.insert(sequence(id).state);
  size_t bytes = (states.size() - 1) * state_pool_.page_bytes();
  for (size_t p = 0; p < pools_.size(); ++p) {
    std::vector<bool> held(pools_[p].capacity());
    for (int id : ids) {
      const auto& [pages, first] = sequence(id).lists[p];
      for (int page : std::span(pages).subspan(first)) held[page] = true;
    }
    bytes += std::count(held.begin(), held.end(), true) * pools_[p].page_bytes();
  }
  return bytes;
}

void Cache::give_back(size_t least) {
  if (bytes_resident() - bytes_in_use() < least) return;
  state_pool_.give_back();
  for (PagePool& pool : pools_) pool.give_back();
}

int Cache::take_page(PagePool& pool) {
  if (bytes_in_use() + pool.page_bytes() > budget_) {
    throw OutOfMemory("the cache has no room left within its " + std::to_string(budget_ >> 20) + " MiB");
  }
  // One pool's free pages must not stay resident while another grows past the budget.
  if (!pool.has_resident_page() && bytes_resident() + pool.page_bytes() > budget_) give_back();
  return pool.take(budget_);
}

Sequence& Cache::sequence(int id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) throw Error("there is no sequence " + std::to_string(id));
  return found->second;
}

int Cache::create() {
  if (!states_.empty() && state_pool_.bytes_in_use() == 0) state_pool_.take(0);  // the zeros
  sequences_[next_id_] = {.id = next_id_, .lists = std::vector<PageList>(pools_.size())};
  return next_id_++;
}

int Cache::copy(int id) {
  abandon();
  Sequence& twin = sequences_.emplace(next_id_, sequence(id)).first->second;
  twin.earlier_states.clear(), twin.earlier_lengths.clear();
  twin.id = next_id_;
  for (size_t p = 0; p < pools_.size(); ++p) {
    for (int page : std::span(twin.lists[p].pages).subspan(twin.lists[p].first)) pools_[p].share(page);
  }
  if (twin.state) state_pool_.share(twin.state);
  return next_id_++;
}

void Cache::expect_copies(int id, const std::vector<int64_t>& lengths) {
  if (has_ggml_form()) throw Error("a copy from within a step needs our kernels");
  sequence(id).expected_copies = {lengths.begin(), lengths.end()};
}

int Cache::copy_earlier(int id, int64_t length) {
  abandon();
  const Sequence& held = sequence(id);
  const size_t index = std::ranges::find(held.earlier_lengths, length) - held.earlier_lengths.begin();
  if (index == held.earlier_lengths.size()) throw Error("the last step kept no state at that length");
  const int copied = copy(id);
  Sequence& twin = sequence(copied);
  drop_state(twin.state);
  state_pool_.share(twin.state = held.earlier_states[index]);
  cut(twin, length);
  return copied;
}

int Cache::branch(int trunk, int n_borrowed) {
  if (has_ggml_form() || n_borrowed <= 0) throw Error("a branch needs our kernels, and a token of its trunk");
  const int id = copy(trunk);
  sequence(id).trunk = trunk, sequence(id).n_borrowed = n_borrowed;
  return id;
}

void Cache::release(int id) {
  if (!sequences_.contains(id)) return;
  trim(id, 0);
  sequences_.erase(id);
}

void Cache::drop_state(int& page) {
  if (page) state_pool_.drop(std::exchange(page, 0));
}

void Cache::drop_earlier_states(Sequence& sequence) {
  for (int& page : sequence.earlier_states) drop_state(page);
  sequence.earlier_states.clear(), sequence.earlier_lengths.clear();
}

// Afterwards the pages of positions [first, end) exist, and nobody else reads those positions of them.
void Cache::own_pages(size_t index, PageList& list, int64_t first, int64_t end, int writer) {
  WindowPool& pool = pools_[index];
  for (int64_t i = first / kPagePositions; i < ceil_div(end, kPagePositions); ++i) {
    const int64_t origin = i * kPagePositions;
    bool is_copy = false;
    if (i == int64_t(list.pages.size())) {
      list.pages.push_back(take_page(pool));
    } else if (const int held = list.pages[i]; pool.is_shared(held) && pool.filled[held] > first - origin) {
      pool.copy(held, list.pages[i] = take_page(pool));
      pool.drop(held);
      is_copy = true;
    }
    if (int(pool.filled.size()) < pool.capacity()) pool.filled.resize(pool.capacity());
    pool.filled[list.pages[i]] = end - origin < kPagePositions ? end - origin : kPagePositions;
    pool.note_writer(list.pages[i], is_copy ? kAnyWriter : writer);
  }
}

void Cache::keep_pages(size_t index, PageList& list, int first, int end) {
  for (; int(list.pages.size()) > end; list.pages.pop_back()) {
    if (list.pages.back() != kNoPage) pools_[index].drop(list.pages.back());
  }
  for (list.first = std::min(list.first, end); list.first < first; ++list.first) {
    pools_[index].drop(std::exchange(list.pages[list.first], kNoPage));
  }
}

void Cache::cut(Sequence& sequence, int64_t length) {
  for (size_t p = 0; p < pools_.size(); ++p)
    keep_pages(p, sequence.lists[p], 0, ceil_div(length, kPagePositions));
  sequence.length = length;
}

// A window lets go of its old pages only now, so a sequence can always go back within its last step.
void Cache::prepare(Sequence& sequence, int64_t count) {
  prepared_.emplace_back(&sequence, count);
  const int64_t n_guesses = std::min<int64_t>(std::exchange(sequence.n_guesses, 0), count - 1);
  std::set<int64_t> kept = std::exchange(sequence.expected_copies, {});
  drop_earlier_states(sequence);
  for (size_t p = 0; p < pools_.size(); ++p) {
    PageList& list = sequence.lists[p];
    keep_pages(p, list, pools_[p].first_page(sequence.length), list.pages.size());
    own_pages(p, list, sequence.length, sequence.length + sequence.n_borrowed + count, sequence.id);
  }
  sequence.length += sequence.n_borrowed;
  if (states_.empty()) return;
  if (sequence.n_borrowed) {
    drop_state(sequence.state);
    state_pool_.share(sequence.state = sequences_.at(sequence.trunk).earlier_states[sequence.n_borrowed - 1]);
  }
  sequence.next_state = take_page(state_pool_);
  const int64_t end = sequence.length + count;
  for (int64_t length = end - n_guesses; length < end; ++length) kept.insert(length);
  for (const int64_t length : kept) {
    if (length <= sequence.length || length >= end) continue;
    sequence.earlier_states.push_back(take_page(state_pool_));
    sequence.earlier_lengths.push_back(length);
  }
}

void Cache::commit() {
  for (const auto& [sequence, count] : prepared_) {
    sequence->length += count;
    sequence->n_borrowed = 0;
    std::swap(sequence->state, sequence->next_state);
    drop_state(sequence->next_state);
  }
  prepared_.clear();
}

void Cache::abandon() {
  for (const auto& [sequence, count] : prepared_) {
    cut(*sequence, sequence->length);
    drop_earlier_states(*sequence);
    drop_state(sequence->next_state);
  }
  prepared_.clear();
}

int64_t Cache::earliest(int id) {
  abandon();
  const Sequence& held = sequence(id);
  int64_t length = states_.empty() ? 0 : held.length;
  while (std::ranges::binary_search(held.earlier_lengths, length - 1)) --length;
  for (size_t p = 0; p < pools_.size(); ++p) {
    const int64_t first = int64_t(held.lists[p].first) * kPagePositions;
    if (first > 0) length = std::max(length, first + pools_[p].window);
  }
  return length;
}

void Cache::trim(int id, int64_t length) {
  abandon();
  Sequence& held = sequence(id);
  if (length < 0 || length > held.length) throw Error("cannot trim a sequence to more than it holds");
  if (length > 0 && length < earliest(id)) throw Error("a window or a recurrent state cannot go back so far");
  if (length == 0) drop_state(held.state);
  if (length > 0 && length < held.length && !states_.empty())
    std::swap(held.state, held.earlier_states.end()[length - held.length]);
  drop_earlier_states(held);
  cut(held, length);
}

}  // namespace framework
