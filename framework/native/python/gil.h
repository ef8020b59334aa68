// Running without the GIL. An exiting interpreter ends a daemon thread by unwinding it, which would abort the
// process inside ggml or a destructor. Such a thread sleeps until the process ends instead.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

namespace framework {

template <class Function>
auto surviving_exit(Function function) {
  try {
    return function();
  } catch (...) {
    if (std::current_exception()) throw;  // a thread's forced unwind has no exception
    for (;;) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  ~WithoutGil() { take(); }
  WithoutGil(const WithoutGil&) = delete;

  // On the thread that let go of it.
  template <class Function>
  auto with_gil(Function function) const {
    struct Release {
      ~Release() { PyEval_SaveThread(); }
    };
    take();
    const Release release;
    return surviving_exit(function);
  }

 private:
  void take() const {
    surviving_exit([this] { PyEval_RestoreThread(thread_); });
  }

  PyThreadState* thread_;
};

using ReleaseGil = nanobind::call_guard<WithoutGil>;

}  // namespace framework
