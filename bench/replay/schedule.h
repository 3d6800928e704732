#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <queue>
#include <ranges>
#include <utility>
#include <vector>

#include "base/thread_pool.h"

// A model of the thread pool, which says how long tasks of known lengths would take on cores that this machine lacks.
// All times are in seconds.
namespace plait::bench {

/// What a caller did alone, and the parallel tasks that followed.
struct Step {
  double serial = 0;
  std::vector<double> tasks;
};

struct PoolCosts {
  /// For a thread to offer work to another, to learn that it has finished, or to steal a task.
  double handover = 0.5e-6;
  /// What a worker that has fallen asleep takes more to start.
  double wake = 50e-6;
};

class SimulatedPool {
 public:
  SimulatedPool(int cores, const PoolCosts& costs) : costs_(costs), clocks_(cores) {}

  /// Returns how long the step takes after those that have run.
  double run(const Step& step) {
    const double start = std::exchange(clocks_[0], clocks_[0] + step.serial);
    const int width = static_cast<int>(std::min(step.tasks.size(), clocks_.size()));
    recruits_.clear();
    recruit(0, width);
    work(step.tasks, width);
    for (const auto& [recruiter, worker] : std::views::reverse(recruits_))
      clocks_[recruiter] = std::max(clocks_[recruiter], clocks_[worker] + costs_.handover);
    return clocks_[0] - start;
  }

 private:
  /// Each offer takes its maker a handover, and they go one after the other.
  void recruit(int thread, int end) {
    constexpr double spin_time = std::chrono::duration<double>(detail::worker_spin_time).count();
    detail::for_each_subtree(thread, end, [&](int first, int last) {
      const double offered = clocks_[thread] += costs_.handover;
      clocks_[first] = offered + (offered - clocks_[first] > spin_time ? costs_.wake : 0);
      recruits_.emplace_back(thread, first);
      recruit(first, last);
    });
  }

  /// The thread that is free first takes the next task of its own queue, or else the last of the nearest other one.
  void work(const std::vector<double>& tasks, int width) {
    const auto first_of = [&](int queue) {
      return detail::first_task_of(queue, width, static_cast<int>(tasks.size()));
    };
    std::vector<std::pair<int, int>> queues;
    std::priority_queue<std::pair<double, int>, std::vector<std::pair<double, int>>, std::greater<>> free;
    for (int thread = 0; thread < width; ++thread) {
      queues.emplace_back(first_of(thread), first_of(thread + 1));
      free.emplace(clocks_[thread], thread);
    }
    for (std::size_t done = 0; done < tasks.size(); ++done) {
      const int thread = free.top().second;
      free.pop();
      int distance = 0;
      const auto is_empty = [&](int queue) { return queue >= width || queues[queue].first == queues[queue].second; };
      while (is_empty(thread ^ distance)) ++distance;
      auto& [begin, end] = queues[thread ^ distance];
      clocks_[thread] += distance == 0 ? tasks[begin++] : costs_.handover + tasks[--end];
      free.emplace(clocks_[thread], thread);
    }
  }

  PoolCosts costs_;
  /// When each thread was last busy. The caller is first.
  std::vector<double> clocks_;
  /// Who recruited whom in this step.
  std::vector<std::pair<int, int>> recruits_;
};

}  // namespace plait::bench
