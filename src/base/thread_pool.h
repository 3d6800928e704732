#pragma once

#include <algorithm>
#include <cstdint>

#include "plait/base/function_ref.h"

// The one pool of the process. The caller always works too, so a call never waits for a free thread.
namespace plait::detail {

/// How many threads work on one call, the caller included: `PLAIT_THREADS`, or else the cores that the process may use.
int pool_size();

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
  if (worth < 2 || items < 2) return 1;
  // Several tasks for each thread let the others take over when one is preempted.
  const std::int64_t threads = pool_size();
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

}  // namespace plait::detail
