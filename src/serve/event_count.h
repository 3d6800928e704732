#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>

namespace plait::detail {

/// Wakes a group of threads with one system call. (`std::atomic::wait` yields several times before it sleeps, and
/// in a crowd each yield is a context switch.)
class EventCount {
 public:
  /// One of a set that is never destroyed. Two groups may get the same one, and then wake each other for nothing.
  static EventCount& next() {
    static constinit std::array<EventCount, 1024> events;
    static constinit std::atomic<std::size_t> taken = 0;
    return events[taken.fetch_add(1, std::memory_order_relaxed) % events.size()];
  }

  /// Sleeps until `flag` is set. Whoever sets it notifies afterwards.
  void wait_for(const std::atomic<bool>& flag) {
    for (std::uint32_t seen = count_; !flag; seen = count_) futex(FUTEX_WAIT_PRIVATE, seen);
  }

  void notify_all() {
    ++count_;
    futex(FUTEX_WAKE_PRIVATE, INT_MAX);
  }

 private:
  void futex(int operation, std::uint32_t value) { syscall(SYS_futex, &count_, operation, value, nullptr, nullptr, 0); }

  std::atomic<std::uint32_t> count_ = 0;
};

}  // namespace plait::detail
