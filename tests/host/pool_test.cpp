// The pool is the process's, whoever calls first and whatever the system allows.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <plait/plait.h>
#include <pthread.h>

#include <atomic>
#include <climits>
#include <thread>

#include "base/thread_pool.h"
#include "base/threads.h"
#include "new_process.h"

namespace {
std::atomic<int> threads_left = INT_MAX;
}  // namespace

// The system's own limit on threads does not bind root, so this stands in for it.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                              void* argument) noexcept {
  static const auto real = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return threads_left-- > 0 ? real(thread, attributes, body, argument) : EAGAIN;
}

namespace plait {
namespace {

void compute() {
  const auto work = [](const Tensor& x) { return sum(tanh(matmul(x, x)) * 2); };
  const Tensor x = ones({1024, 1024});
  EXPECT_EQ(work(x).item<int>(), 2 << 20);
  EXPECT_EQ(jit(work)(x).item<int>(), 2 << 20);
}

std::string cores_of(const std::filesystem::path& task) { return status("Cpus_allowed_list", task); }

void compute_on_one_core() {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
  const std::string pinned = cores_of("/proc/thread-self");
  compute();
  EXPECT_EQ(cores_of("/proc/thread-self"), pinned);
}

void expect_the_process_cores(bool has_setting, const std::function<void()>& first_call) {
  if (!has_setting) unsetenv("PLAIT_THREADS");
  const int size = has_setting ? 4 : detail::usable_cores();
  const std::string all = cores_of("/proc/self");
  first_call();
  EXPECT_EQ(detail::pool_size(), size);
  EXPECT_EQ(threads_named("plait-pool").size(), size - 1);
  for (const auto& worker : threads_named("plait-pool")) EXPECT_EQ(cores_of(worker), all);
}

TEST(Pool, HasTheProcessCoresAfterAFirstCallFromAPinnedThread) {
  for (const bool has_setting : {false, true}) {
    in_new_process([=] { expect_the_process_cores(has_setting, [] { std::thread(compute_on_one_core).join(); }); });
    in_new_process([=] { expect_the_process_cores(has_setting, compute_on_one_core); });
  }
}

TEST(Pool, WorksWithAsManyThreadsAsItCanStart) {
  for (const int allowed : {0, 1}) {
    in_new_process([=] {
      const std::string blocked = status("SigBlk");
      threads_left = allowed;
      compute();
      compute();
      EXPECT_EQ(std::stoi(status("Threads")), 1 + allowed);
      EXPECT_EQ(status("SigBlk"), blocked);
    });
  }
}

}  // namespace
}  // namespace plait
