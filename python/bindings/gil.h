// Gives up the GIL and takes it back, in a way that survives the interpreter's exit.
//
// Before Python 3.14, a daemon thread that asks for the GIL after the exit has begun is ended with pthread_exit. That
// unwinds the stack, and the program aborts at the first destructor or catch-all on the way, so nanobind's guards will
// not do. Here such a thread sleeps until the process ends, as it does in later Pythons.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

namespace qfuse::python {

// `body` may ask for the GIL, as any Python code does. It is not inlined, since within a destructor the compiler may
// skip the cleanup.
template <typename Body>
[[gnu::noinline]] void sleep_if_ended_in(const Body& body) {
  struct Sleeper {
    ~Sleeper() {
      while (!returned && std::uncaught_exceptions() == exceptions_before) pause();
    }
    int exceptions_before = std::uncaught_exceptions();  // pthread_exit is not counted as one
    bool returned = false;
  } sleeper;
  body();
  sleeper.returned = true;
}

class WithoutGil {
 public:
  WithoutGil() { release(); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { acquire(); }

  // Runs Python's signal handlers, and throws what they raise. Only for a thread that is inside a WithoutGil.
  static void handle_signals() {
    acquire();
    if (PyErr_CheckSignals() == 0) return release();
    const auto raised = std::make_exception_ptr(nanobind::python_error());
    release();
    std::rethrow_exception(raised);
  }

 private:
  static void release() { own_state_ = PyEval_SaveThread(); }
  static void acquire() {
    sleep_if_ended_in([] { PyEval_RestoreThread(own_state_); });
  }

  // PyGILState_Ensure would look it up in tables that the exit frees.
  static inline thread_local PyThreadState* own_state_ = nullptr;
};

}  // namespace qfuse::python
