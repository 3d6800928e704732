#include "base/threads.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>

#include "base/allowance.h"
#include "plait/base/stack.h"

namespace plait::detail {
namespace {

/// What `taskset` or a launcher gave the process. The program may pin any of its threads later, the main one too.
const CoreSet cores_at_load = CoreSet::of_main_thread() | CoreSet::of_this_thread();

CoreSet cores_of_process() { return cores_at_load | CoreSet::of_main_thread() | CoreSet::of_this_thread(); }

}  // namespace

CoreSet::CoreSet(const std::vector<int>& cpus) {
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof(bits_), bits_.data());
}

CoreSet CoreSet::of(pid_t thread) {
  CoreSet cores;
  return sched_getaffinity(thread, sizeof(bits_), cores.bits_.data()) == 0 ? cores : all();
}

CoreSet CoreSet::of_main_thread() { return of(getpid()); }

CoreSet CoreSet::all() {
  CoreSet cores;
  const long count = sysconf(_SC_NPROCESSORS_CONF);
  for (int core = 0; core < count; ++core) CPU_SET_S(core, sizeof(bits_), cores.bits_.data());
  return cores;
}

int CoreSet::count() const { return CPU_COUNT_S(sizeof(bits_), bits_.data()); }

std::vector<int> CoreSet::cpus() const {
  std::vector<int> members;
  for (int cpu = 0; cpu < static_cast<int>(8 * sizeof(bits_)); ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(bits_), bits_.data())) members.push_back(cpu);
  }
  return members;
}

void CoreSet::bind(pid_t thread) const {
  if (!CPU_EQUAL_S(sizeof(bits_), bits_.data(), of(thread).bits_.data())) {
    sched_setaffinity(thread, sizeof(bits_), bits_.data());
  }
}

CoreSet CoreSet::operator|(const CoreSet& other) const {
  CoreSet both;
  CPU_OR_S(sizeof(bits_), both.bits_.data(), bits_.data(), other.bits_.data());
  return both;
}

std::vector<NumaNode> usable_nodes() { return read_topology(cores_of_process().cpus()); }

int usable_cores() {
  std::int64_t cores = 0;
  for (const NumaNode& node : usable_nodes()) cores += node.cores;
  return static_cast<int>(std::min(cores, read_group_limits().cores));
}

ThreadStartScope::ThreadStartScope() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &signals_);
  cores_of_process().bind();
}

ThreadStartScope::~ThreadStartScope() {
  cores_.bind();
  pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
}

bool start_thread(const char* name, void* (*body)(void*), void* argument) noexcept {
  const ThreadStartScope scope;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, large_stack_bytes + (2 << 20));
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, body, argument);
  pthread_attr_destroy(&attributes);
  if (error != 0) return false;
  pthread_setname_np(thread, name);
  pthread_detach(thread);
  return true;
}

}  // namespace plait::detail
