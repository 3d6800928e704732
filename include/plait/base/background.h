#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

// For objects with threads of their own, which users' code may destroy from those threads or inherit through `fork`.
namespace plait::detail {

/// A number that is higher in a child of `fork` than it was in the parent.
int fork_depth();

/// While one lives, `pthread_cancel` waits. It unwinds the stack in a way that no handler may stop, and work that other
/// threads wait for has to hand its errors on.
class NoCancellation {
 public:
  NoCancellation();
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation();

 private:
  int state_ = 0;
};

/// While one lives, this thread counts as being inside `object`. They nest.
class Inside {
 public:
  explicit Inside(const void* object);
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside();

  /// Whether this thread is inside `object`.
  static bool of(const void* object);

 private:
  const void* object_;
  const Inside* outer_;
};

/// Threads that share the ownership of the object that holds the group, so that it outlives whatever they run. In a
/// child of `fork` they are gone and never let go, which keeps the child from destroying what they may have locked.
class ThreadGroup {
 public:
  ThreadGroup() = default;
  ThreadGroup(const ThreadGroup&) = delete;
  ThreadGroup& operator=(const ThreadGroup&) = delete;
  ~ThreadGroup();

  /// Runs `work`, which holds the owner, on a new thread that is `Inside` the group.
  void start(std::function<void()> work);
  /// Waits for the threads to end. Inside the group that would be for ever, so there they are left to end alone.
  void join();

  /// Whether the threads were left behind by `fork`.
  bool is_inherited() const { return started_at_ && *started_at_ != fork_depth(); }

 private:
  std::optional<int> started_at_;
  std::mutex joining_;
  std::vector<std::thread> threads_;
};

/// A `T` that a child of `fork` makes anew, since a thread that the child lacks may hold or await the parent's.
template <class T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (Owned* owned = owned_; owned->depth == fork_depth()) delete owned;
  }

  /// This process's.
  T& get() const {
    Owned* owned = owned_;
    if (owned->depth != fork_depth()) {
      auto fresh = std::make_unique<Owned>();
      if (owned_.compare_exchange_strong(owned, fresh.get())) owned = fresh.release();
    }
    return owned->value;
  }

 private:
  struct Owned {
    int depth = fork_depth();
    T value;
  };

  mutable std::atomic<Owned*> owned_ = new Owned;
};

}  // namespace plait::detail
