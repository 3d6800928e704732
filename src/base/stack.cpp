// The thread changes stacks rather than hand its work to another. That takes microseconds, keeps its thread-local
// state, and works in a process that may start no more threads.

#include "plait/base/stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <exception>
#include <utility>

#include "plait/base/background.h"
#include "plait/base/error.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace plait::detail {
namespace {

struct Stack {
  void* bottom = nullptr;
  std::size_t bytes = 0;
};

/// Empty if the system cannot say.
Stack stack_of_this_thread() {
  Stack stack;
  if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &stack.bottom, &stack.bytes);
    pthread_attr_destroy(&attributes);
  }
  return stack;
}

constinit thread_local std::optional<Stack> current;

/// 0 on a stack of unknown extent, such as a fiber's.
std::size_t room_left() {
  if (!current) current = stack_of_this_thread();
  const auto height =
      reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - reinterpret_cast<std::uintptr_t>(current->bottom);
  return height < current->bytes ? height : 0;
}

/// A new stack, with unreadable pages below it.
class Fiber {
 public:
  explicit Fiber(std::size_t bytes)
      : mapping_(mmap(nullptr, guard_bytes + bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0)) {
    if (mapping_ == MAP_FAILED) fail("out of memory: there is no room for a stack of ", bytes, " bytes");
    mprotect(mapping_, guard_bytes, PROT_NONE);
    stack_ = {static_cast<char*>(mapping_) + guard_bytes, bytes};
    madvise(stack_.bottom, bytes, MADV_NOHUGEPAGE);  // Most work touches only a few pages.
  }
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() { munmap(mapping_, guard_bytes + stack_.bytes); }

  void run(FunctionRef<void()> work) {
    work_ = &work;
    ucontext_t caller, callee;
    getcontext(&callee);
    callee.uc_stack = {.ss_sp = stack_.bottom, .ss_size = stack_.bytes};
    callee.uc_link = &caller;
    makecontext(&callee, enter, 0);
    starting = this;
    const std::optional<Stack> outer = std::exchange(current, stack_);
    void* frames = nullptr;
    begin_switch(&frames, stack_);
    swapcontext(&caller, &callee);
    end_switch(frames);
    current = outer;
    if (error_) std::rethrow_exception(error_);
  }

 private:
  static constexpr std::size_t guard_bytes = 64 << 10;
  static inline constinit thread_local Fiber* starting = nullptr;

  static void enter() {
    Fiber& self = *starting;
    const Stack callers = end_switch(nullptr);
    try {
      (*self.work_)();
    } catch (...) {
      self.error_ = std::current_exception();
    }
    begin_switch(nullptr, callers);
  }

  // AddressSanitizer must know which stack is in use. `end_switch` returns the one that was left.
#ifdef __SANITIZE_ADDRESS__
  static void begin_switch(void** frames, Stack to) { __sanitizer_start_switch_fiber(frames, to.bottom, to.bytes); }
  static Stack end_switch(void* frames) {
    Stack left;
    __sanitizer_finish_switch_fiber(frames, const_cast<const void**>(&left.bottom), &left.bytes);
    return left;
  }
#else
  static void begin_switch(void** /*frames*/, Stack /*to*/) {}
  static Stack end_switch(void* /*frames*/) { return {}; }
#endif

  void* mapping_;
  Stack stack_;
  const FunctionRef<void()>* work_ = nullptr;
  std::exception_ptr error_;
};

}  // namespace

void run_on_large_stack(FunctionRef<void()> work, std::size_t bytes) {
  const NoCancellation uninterrupted;
  if (room_left() >= bytes) return work();
  Fiber(bytes + large_stack_bytes).run(work);  // With room for calls inside it, so that they need not switch again.
}

}  // namespace plait::detail
