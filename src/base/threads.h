#pragma once

#include <sched.h>

#include <array>
#include <csignal>
#include <vector>

#include "base/topology.h"

// Which cores Plait uses, and how its threads start. Neither depends on the thread that happens to call first.
namespace plait::detail {

/// An affinity mask.
class CoreSet {
 public:
  CoreSet() = default;
  explicit CoreSet(const std::vector<int>& cpus);
  static CoreSet of_this_thread() { return of(0); }
  static CoreSet of_main_thread();
  /// Every core. A thread that asks for these gets those that its control group allows.
  static CoreSet all();

  /// Of hardware threads.
  int count() const;
  std::vector<int> cpus() const;
  CoreSet operator|(const CoreSet& other) const;
  /// Binds a thread, by default this one, to these cores. It stays as it was if the system refuses.
  void bind(pid_t thread = 0) const;

 private:
  static CoreSet of(pid_t thread);

  std::array<cpu_set_t, 8> bits_{};
};

/// The nodes and cores that this process may run on.
std::vector<NumaNode> usable_nodes();
/// How many physical cores' worth of work it may do.
int usable_cores();

/// A new thread inherits its creator's affinity and signal mask. Those that this thread starts while one of these
/// lives run on all of the process's cores, and leave signals to the host program.
class ThreadStartScope {
 public:
  ThreadStartScope();
  ThreadStartScope(const ThreadStartScope&) = delete;
  ThreadStartScope& operator=(const ThreadStartScope&) = delete;
  ~ThreadStartScope();

 private:
  CoreSet cores_ = CoreSet::of_this_thread();
  sigset_t signals_{};
};

/// Starts `body(argument)` on such a thread, detached and with a large stack. False if the system has no thread to
/// give.
bool start_thread(const char* name, void* (*body)(void*), void* argument) noexcept;

}  // namespace plait::detail
