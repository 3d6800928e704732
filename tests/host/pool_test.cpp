// The pool is the process's, whoever calls first and whatever the system allows.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <plait/plait.h>
#include <pthread.h>

#include <atomic>
#include <climits>
#include <latch>
#include <numeric>
#include <thread>

#include "base/thread_pool.h"
#include "base/threads.h"
#include "new_process.h"
#include "scratch_folder.h"
#include "together.h"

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
  if (detail::usable_nodes().size() > 1) return;  // Each worker may then be bound to one of them.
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

/// The thread of each task, when each waits until all have started and so none is stolen.
std::vector<std::thread::id> threads_of_tasks(int count) {
  std::vector<std::thread::id> threads(count);
  std::latch started(count);
  detail::run_tasks(count, [&](int task) {
    threads[task] = std::this_thread::get_id();
    started.arrive_and_wait();
  });
  return threads;
}

TEST(Pool, KeepsEachTaskOnItsThread) {
  in_new_process([] {
    setenv("PLAIT_THREADS", "19", 1);
    const std::vector<std::thread::id> all = threads_of_tasks(19);
    EXPECT_EQ(all[0], std::this_thread::get_id());
    for (const int count : {19, 2, 7, 19})
      EXPECT_EQ(threads_of_tasks(count), std::vector(all.begin(), all.begin() + count));
  });
}

TEST(Pool, LetsWorkersSleepThatAStepDoesNotNeed) {
  in_new_process([] {
    threads_of_tasks(4);
    const auto sleeps = [] {
      std::vector<std::string> counts;
      for (const auto& worker : threads_named("plait-pool")) {
        while (!status("State", worker).starts_with("S")) std::this_thread::yield();
        counts.push_back(status("voluntary_ctxt_switches", worker));
      }
      return counts;
    };
    std::vector<std::string> before;
    while (before != sleeps()) before = sleeps();
    for (int step = 0; step < 20; ++step) threads_of_tasks(2);
    const std::vector<std::string> after = sleeps();
    EXPECT_EQ(std::inner_product(before.begin(), before.end(), after.begin(), 0, std::plus(), std::not_equal_to()), 1);
  });
}

TEST(Pool, GivesWorkersToManyCallersAtOnce) {
  in_new_process([] {
    constexpr int callers = 20;
    setenv("PLAIT_THREADS", "41", 1);
    // Each caller holds its worker until all have one, and tries again with another if its first was taken.
    std::latch served(callers);
    together(callers, [&](int) {
      const std::thread::id caller = std::this_thread::get_id();
      for (bool is_served = false; !is_served;) {
        detail::run_tasks(2, [&](int) {
          if (std::this_thread::get_id() == caller) return std::this_thread::sleep_for(std::chrono::milliseconds(1));
          if (!std::exchange(is_served, true)) served.arrive_and_wait();
        });
      }
    });
    EXPECT_TRUE(served.try_wait());
  });
}

/// Two sockets of four cores, whose second hardware threads are numbered after all of the first.
void describe_two_sockets(const ScratchFolder& root) {
  for (int cpu = 0; cpu < 16; ++cpu) {
    const std::string folder = detail::text("sys/devices/system/cpu/cpu", cpu);
    std::filesystem::create_directories(root.path(folder + "/topology"));
    std::filesystem::create_directories(root.path(detail::text(folder, "/node", cpu % 2)));
    root.write(folder + "/topology/thread_siblings_list", detail::text(cpu % 8, ",", cpu % 8 + 8, "\n"));
  }
}

TEST(Topology, CountsSiblingsOnceAndFindsTheirNodes) {
  using Nodes = std::vector<detail::NumaNode>;
  const ScratchFolder root;
  EXPECT_EQ(detail::read_topology({0, 1, 9}, root.path()), Nodes({{{0, 1, 9}, 3}}));
  describe_two_sockets(root);
  EXPECT_EQ(detail::read_topology({0, 1, 2, 3, 8, 9, 10, 11}, root.path()),
            Nodes({{{0, 2, 8, 10}, 2}, {{1, 3, 9, 11}, 2}}));
  EXPECT_EQ(detail::read_topology({3, 11, 13}, root.path()), Nodes({{{3, 11, 13}, 2}}));
}

TEST(Topology, KeepsNeighbouringThreadsOnOneNode) {
  const std::vector<detail::NumaNode> nodes = {{{0, 2, 4, 6}, 4}, {{1, 3}, 2}};
  EXPECT_EQ(detail::nodes_of_threads(nodes, 6), std::vector({0, 0, 0, 0, 1, 1}));
  EXPECT_EQ(detail::nodes_of_threads(nodes, 9), std::vector({0, 0, 0, 0, 0, 0, 1, 1, 1}));
  EXPECT_TRUE(detail::nodes_of_threads(nodes, 4).empty());
  EXPECT_TRUE(detail::nodes_of_threads({nodes[0]}, 4).empty());
}

}  // namespace
}  // namespace plait
