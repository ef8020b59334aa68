#include "runtime/workers.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

namespace framework {
namespace {

// Long enough to bridge the caller's work between two tokens.
constexpr std::chrono::milliseconds kPatience(3);

// Spins briefly, then offers the core to whoever else wants it.
class Backoff {
 public:
  bool is_yielding() const { return spins_ >= 2000; }

  void wait() {
    if (is_yielding()) return std::this_thread::yield();
    ++spins_;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // on most cores, `yield` takes no time
#endif
  }

 private:
  int spins_ = 0;
};

// A Lookahead on its way to a thread. A torn or stale one is harmless: a prefetch never faults.
struct alignas(64) Hint {
  std::atomic<const std::byte*> streams[4];
  std::atomic<size_t> bytes;
};

class Prefetcher {
 public:
  void follow(const Hint& hint) {
    if (hint.streams[0].load(std::memory_order_relaxed) == ahead_.streams[0]) return;
    for (int i = 0; i < 4; ++i) ahead_.streams[i] = hint.streams[i].load(std::memory_order_relaxed);
    ahead_.bytes = hint.bytes.load(std::memory_order_relaxed);
    done_ = 0;
  }

  // False if there is nothing left to fetch.
  bool advance() {
    if (done_ >= ahead_.bytes) return false;
    for (const std::byte* stream : ahead_.streams) {
      for (int line = 0; stream && line < 256; line += 64) __builtin_prefetch(stream + done_ + line, 0, 2);
    }
    done_ += 256;
    return true;
  }

 private:
  Lookahead ahead_;
  size_t done_ = 0;
};

// The unclaimed tasks of one thread. It takes them from the front, and others from the back.
struct alignas(128) Share {
  struct alignas(8) Range {
    uint32_t first, end;
  };
  std::atomic<Range> range = Range{0, 0};
  Hint hint;

  bool has_work() const {
    const Range now = range.load(std::memory_order_relaxed);
    return now.first < now.end;
  }

  int64_t claim(bool from_front) {
    Range now = range.load(std::memory_order_relaxed);
    while (now.first < now.end) {
      const Range rest = from_front ? Range{now.first + 1, now.end} : Range{now.first, now.end - 1};
      if (range.compare_exchange_weak(now, rest, std::memory_order_acquire))
        return from_front ? now.first : rest.end;
    }
    return -1;
  }
};

}  // namespace

// Never destroyed: its threads sleep when idle, and a forked child could not join them.
class Pool {
 public:
  void grow(int n_threads) {
    for (; n_threads_ < n_threads; ++n_threads_) std::thread(&Pool::serve, this, n_threads_).detach();
  }

  void run(int n_threads, int64_t n_tasks, void (*call)(const void*, int64_t), const void* task) {
    const int n = std::min<int64_t>(n_threads, n_tasks);
    job_.call = call;
    job_.task = task;
    job_.n_threads.store(n, std::memory_order_relaxed);
    unfinished_.store(n_tasks, std::memory_order_relaxed);
    for (int i = n - 1; i >= 0; --i) {
      shares_[i].range.store({uint32_t(n_tasks * i / n), uint32_t(n_tasks * (i + 1) / n)},
                             std::memory_order_release);
    }
    // A thread that falls asleep just now misses this job, and the others do its share.
    if (first_asleep_.load(std::memory_order_relaxed) < n) wake();
    work(0);
    prefetcher_.follow(shares_[0].hint);
    for (Backoff backoff; unfinished_.load(std::memory_order_acquire) > 0;) {
      if (!prefetcher_.advance()) backoff.wait();
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  void look_ahead(std::span<const Lookahead> each) {
    for (Share* share = shares_; const Lookahead& ahead : each) {
      Hint& hint = share++->hint;
      for (int i = 0; i < 4; ++i) hint.streams[i].store(ahead.streams[i], std::memory_order_relaxed);
      hint.bytes.store(ahead.bytes, std::memory_order_relaxed);
    }
  }

  ggml_threadpool* ggml_threads(int n_threads) {
    if (n_threads != n_ggml_threads_) {
      ggml_threadpool_free(ggml_threads_);
      ggml_threadpool_params parameters = ggml_threadpool_params_default(n_ggml_threads_ = n_threads);
      parameters.poll = 0;
      ggml_threads_ = ggml_threadpool_new(&parameters);
    }
    return ggml_threads_;
  }

 private:
  // The job cannot change while this thread holds a task that it has not reported. It reports share by share,
  // since looking through many threads' shares takes longer than a small job.
  void work(int self) {
    for (int i = 0; i < job_.n_threads.load(std::memory_order_relaxed); ++i) {
      Share& share = shares_[(self + i) % job_.n_threads.load(std::memory_order_relaxed)];
      int64_t done = 0;
      for (int64_t task; (task = share.claim(i == 0)) >= 0; ++done) {
        try {
          job_.call(job_.task, task);
        } catch (...) {
          const std::lock_guard lock(mutex_);
          failure_ = std::current_exception();
        }
      }
      if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
      // Either means that the job is over.
      if (self == 0 ? unfinished_.load(std::memory_order_relaxed) == 0 : shares_[self].has_work()) return;
    }
  }

  void serve(int self) {
    using Clock = std::chrono::steady_clock;
    for (Prefetcher prefetcher;;) {
      prefetcher.follow(shares_[self].hint);
      while (!shares_[self].has_work() && prefetcher.advance()) continue;
      Backoff backoff;
      while (!shares_[self].has_work() && !backoff.is_yielding()) backoff.wait();
      if (!shares_[self].has_work()) {
        const auto deadline = Clock::now() + kPatience;
        while (!shares_[self].has_work() && Clock::now() < deadline) backoff.wait();
      }
      shares_[self].has_work() ? work(self) : sleep(self);
    }
  }

  void sleep(int self) {
    std::unique_lock lock(mutex_);
    first_asleep_ = std::min(first_asleep_.load(), self);
    awake_.wait(lock);
  }

  void wake() {
    const std::lock_guard lock(mutex_);
    first_asleep_ = Workers::kMaxThreads;
    awake_.notify_all();
  }

  Share shares_[Workers::kMaxThreads];
  struct alignas(128) {
    void (*call)(const void*, int64_t) = nullptr;
    const void* task = nullptr;
    std::atomic<int> n_threads = 1;
  } job_;
  alignas(128) std::atomic<int64_t> unfinished_ = 0;
  alignas(128) std::atomic<int> first_asleep_ = Workers::kMaxThreads;
  alignas(128) Prefetcher prefetcher_;  // the calling thread's
  std::mutex mutex_;
  std::condition_variable awake_;
  std::exception_ptr failure_;
  int n_threads_ = 1;
  ggml_threadpool* ggml_threads_ = nullptr;
  int n_ggml_threads_ = 0;
};

namespace {

struct IdlePools {
  std::mutex mutex;
  std::vector<Pool*> pools;
};

IdlePools& idle() {
  static IdlePools* list = [] {
    // A child has none of its parent's threads, so it starts again.
    pthread_atfork(nullptr, nullptr, [] { list = new IdlePools; });
    return new IdlePools;
  }();
  return *list;
}

}  // namespace

Workers::Workers(int n_threads) : n_threads_(std::clamp(n_threads, 1, kMaxThreads)) {
  const std::lock_guard lock(idle().mutex);
  auto& pools = idle().pools;
  if (pools.empty()) pools.push_back(new Pool);
  pool_ = pools.back();
  try {
    pool_->grow(n_threads_);
  } catch (const std::system_error& error) {
    throw Error("cannot start " + std::to_string(n_threads_) + " threads (" + error.what() +
                "); ask for fewer");
  }
  pools.pop_back();
}

Workers::~Workers() {
  const std::lock_guard lock(idle().mutex);
  idle().pools.push_back(pool_);
}

void Workers::look_ahead(std::span<const Lookahead> each) { pool_->look_ahead(each); }

ggml_threadpool* Workers::ggml_threads() { return pool_->ggml_threads(n_threads_); }

void Workers::share(int64_t n_tasks, void (*call)(const void*, int64_t), const void* task) {
  pool_->run(n_threads_, n_tasks, call, task);
}

}  // namespace framework
