// How many of ggml's threads are worth using.
//
// They spin at a barrier after every node, so two that share a core, or one that shares it with another
// process, cost a time slice again and again. Spinning threads are never idle, so CPU time that falls short
// of threads times wall time shows how many cores there really are.
#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>

namespace framework {

class Throttle {
 public:
  int allowed(int wanted) const { return Clock::now() < until_ ? std::min(wanted, cores_) : wanted; }

  void start() { started_ = Clock::now(), cpu_at_start_ = std::clock(); }

  // After a graph that ran wholly on `n_threads` of them.
  void stop(int n_threads) {
    const auto now = Clock::now();
    wall_ += now - started_;
    cpu_ += Seconds(double(std::clock() - cpu_at_start_) / CLOCKS_PER_SEC);
    if (wall_ < Seconds(0.1)) return;
    if (const double cores = cpu_ / wall_; cores < 0.7 * n_threads) {
      cores_ = std::max(1, int(cores));
      // Trying again costs about as much as this did.
      until_ = now + std::chrono::duration_cast<Clock::duration>(std::min(20 * wall_, Seconds(60)));
    }
    wall_ = cpu_ = {};
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  Clock::time_point started_, until_;
  std::clock_t cpu_at_start_ = 0;
  Seconds wall_ = {}, cpu_ = {};
  int cores_ = 1;
};

}  // namespace framework
