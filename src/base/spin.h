#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace plait::detail {

/// Tells the core that this thread is waiting in a loop.
inline void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

/// Waits for something that another thread is about to do: spins at first, then gives up the core.
template <class Condition>
void wait_until(const Condition& done) {
  for (int attempt = 0; !done(); ++attempt) {
    if (attempt < 256) {
      relax();
    } else if (attempt < 4096) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

/// A mutex for sections of a few instructions.
class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) {
      wait_until([&] { return !held_.load(std::memory_order_relaxed); });
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace plait::detail
