#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "plait/base/function_ref.h"

// The one pool of the process. The caller always works too, so a call never waits for a free thread.
namespace plait::detail {

/// How many threads work on one call, the caller included: `PLAIT_THREADS`, or else the physical cores that the process
/// may use.
int pool_size();

/// For compiling what will run inside one task. While it lives, `pool_size` is 1 on this thread and in the tasks that
/// it starts. Those still run in parallel.
class SingleThreadScope {
 public:
  SingleThreadScope();
  SingleThreadScope(const SingleThreadScope&) = delete;
  SingleThreadScope& operator=(const SingleThreadScope&) = delete;
  ~SingleThreadScope();

 private:
  bool was_in_task_, planned_for_one_;
};

/// For a process that may get more cores later. Before the first computation, this sets the size that takes the place
/// of its cores, or with 0 withdraws it. Workers start only for cores that it has, until `fill_pool` starts the rest.
void plan_pool_size(int threads);
void fill_pool();

/// Whether this thread is running a task. Work that it starts there runs serially.
bool in_parallel_task();

/// Runs `task(0)` to `task(count - 1)` and returns when all have ended, rethrowing the first exception. A task must
/// not wait for another. Which thread runs which task varies, so results must depend on the task's number alone.
void run_tasks(int count, FunctionRef<void(int)> task);

/// How many tasks `items` that each take about `cycles` are worth. It depends on nothing else but the pool's size.
inline int task_count(std::int64_t items, double cycles) {
  constexpr double cycles_worth_a_task = 8000;
  const double worth = static_cast<double>(items) * cycles / cycles_worth_a_task;
  const std::int64_t threads = pool_size();
  if (worth < 2 || items < 2 || threads == 1) return 1;
  // Several tasks for each thread let the others take over when one is preempted.
  const auto each = static_cast<std::int64_t>(std::clamp(worth / 8 / static_cast<double>(threads), 1.0, 4.0));
  return static_cast<int>(std::min({items, threads * each, static_cast<std::int64_t>(std::min(worth, 1e6))}));
}

/// Calls `work(begin, end)` on ranges that cover `items`, in parallel if that pays.
template <class Work>
void parallel_for(std::int64_t items, double cycles_each, const Work& work) {
  const int tasks = task_count(items, cycles_each);
  if (tasks == 1) return work(std::int64_t{0}, items);
  run_tasks(tasks, [&](int task) { work(items * task / tasks, items * (task + 1) / tasks); });
}

// How the pool deals out work, for a tool that models it.

/// How long an idle worker spins before it sleeps.
inline constexpr std::chrono::microseconds worker_spin_time{300};

/// Calls `visit(first, end)` for each range of queues whose first worker is recruited by that of queue `root`, which
/// answers for those before `end`. The tree branches four ways at each level.
void for_each_subtree(int root, int end, const auto& visit) {
  while (end - root > 1) {
    const int size = (end - root + 3) / 4;
    for (int first = root + (end - root - 1) / size * size; first > root; end = first, first -= size) visit(first, end);
  }
}

/// Where one of a job's `queues` starts among its tasks.
inline int first_task_of(int queue, int queues, int tasks) {
  return static_cast<int>((std::int64_t{tasks} * queue + queues - 1) / queues);
}

/// Gives this thread's parallel jobs to `runner` in place of the pool, until it is called with null. Their tasks must
/// not throw.
using TaskRunner = FunctionRef<void(int count, FunctionRef<void(int)> task)>;
void divert_tasks(const TaskRunner* runner);

}  // namespace plait::detail
