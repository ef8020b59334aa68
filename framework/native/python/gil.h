// Running without the GIL. An exiting interpreter ends a daemon thread by unwinding it, which would abort the
// process inside ggml or a destructor. Such a thread sleeps until the process ends instead.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace framework {

// A forced unwind has no object, so the ABI binds the reference to null.
template <class Function>
[[gnu::no_sanitize("null")]] auto surviving_exit(Function function) {
#ifdef __GLIBCXX__
  try {
    return function();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
#else
  return function();
#endif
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
