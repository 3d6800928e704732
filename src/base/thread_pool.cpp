// A job's tasks are dealt in order into one queue for each thread that it needs, and a caller's n-th queue goes to the
// same worker each time. So the same part of an array meets the same core's cache from step to step. A thread that has
// emptied its queue steals from the others, its neighbours first.
//
// Workers watch only their own mailbox. A job spreads over them as a tree, and its end is awaited along the same tree,
// so that no cache line is written by all and no thread does work for each of the others. With 16 queues:
//
//     the caller, with queue 0, recruits 12, 8 and 4, and then 3, 2 and 1
//     the worker with queue 4 recruits 7, 6 and 5
//
// The queue of a worker that is busy, slow to wake or missing is emptied by theft, so no job waits for one.

#include "base/thread_pool.h"

#include <sched.h>

#include <array>
#include <atomic>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/float_mode.h"
#include "base/immortal.h"
#include "base/spin.h"
#include "base/threads.h"
#include "plait/base/error.h"
#include "plait/base/inline_vector.h"

namespace plait::detail {
namespace {

struct ThreadState {
  bool is_in_task = false;
  /// Whether a `SingleThreadScope` applies.
  bool plans_for_one = false;
  /// How far this caller has moved along the workers to get away from other callers.
  unsigned offset = 0;
  const TaskRunner* runner = nullptr;
};
constinit thread_local ThreadState this_thread;

std::atomic<int> planned_size = 0;

const char* size_setting() { return std::getenv("PLAIT_THREADS"); }

int configured_size() {
  const char* setting = size_setting();
  if (setting == nullptr) return planned_size > 0 ? planned_size.load() : usable_cores();
  const std::string_view text = setting;
  int size = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), size);
  if (parsed.ptr != text.end() || size < 1 || size > 1024) {
    fail("PLAIT_THREADS must be a number from 1 to 1024, but is \"", text, "\"");
  }
  return size;
}

int full_size() {
  static const int size = configured_size();
  return size;
}

/// A range of tasks. Its owner takes them from the front, and thieves from the back.
class alignas(64) TaskQueue {
 public:
  void assign(int begin, int end) { range_.store({begin, end}, std::memory_order_relaxed); }

  std::optional<int> pop(bool from_front) {
    for (Range range = range_.load(std::memory_order_relaxed); range.begin < range.end;) {
      const Range rest = from_front ? Range{range.begin + 1, range.end} : Range{range.begin, range.end - 1};
      if (range_.compare_exchange_weak(range, rest, std::memory_order_relaxed))
        return from_front ? range.begin : rest.end;
    }
    return std::nullopt;
  }

 private:
  struct alignas(8) Range {
    int begin, end;
  };
  std::atomic<Range> range_;
};

class Worker;

/// One call of `run_tasks`, on its caller's stack.
struct alignas(64) Job {
  FunctionRef<void(int)> task;
  std::span<TaskQueue> queues;
  std::span<Worker> workers;
  /// The worker for queue 1. Those for the next queues follow it, in a ring.
  unsigned first_worker;
  bool plans_for_one;
  /// Set by the first thread to find every queue empty, so that the others need not look.
  std::atomic<bool> is_drained = false;
  std::atomic<bool> has_failed = false;
  std::exception_ptr error;
};

/// The work on a job's queue `first`, and the recruiting of workers for the others before `end`.
struct Assignment {
  Job* job;
  int first, end;
};

/// A thread's mailbox, in one cache line, since each line that moves between cores costs as much as a small kernel.
class alignas(128) Worker {
 public:
  /// Names one offer.
  using Ticket = std::uint32_t;

  /// Fails if the worker is busy.
  std::optional<Ticket> offer(const Assignment& assignment) {
    Ticket state = state_.load(std::memory_order_relaxed);
    if (state % phases != idle || !state_.compare_exchange_strong(state, state + reserved, std::memory_order_acquire))
      return std::nullopt;
    assignment_ = assignment;
    recruiters_cpu_.store(sched_getcpu(), std::memory_order_relaxed);
    state_.store(state + offered);
    if (is_asleep_.load() != 0 && is_asleep_.exchange(0) != 0) is_asleep_.notify_one();
    return state;
  }

  /// Withdraws an offer, or if it was accepted waits until the work is done.
  void join(Ticket ticket) {
    Ticket state = state_.load(std::memory_order_relaxed);
    if (state == ticket + offered && state_.compare_exchange_strong(state, ticket + phases)) return;
    wait_until([&] { return state_.load(std::memory_order_acquire) != ticket + running; });
  }

  [[noreturn]] void serve();

  /// Its NUMA node, or null.
  const NumaNode* node = nullptr;

 private:
  /// The state counts through these for each offer.
  enum Phase : std::uint8_t { idle, reserved, offered, running, phases };

  bool has_offer() const { return state_.load() % phases == offered; }

  /// The next step of a program comes sooner than a sleeping thread could wake, so a worker spins for a moment.
  bool spin_for_offer() const {
    const auto deadline = std::chrono::steady_clock::now() + worker_spin_time;
    // On the recruiter's own core that would only hinder it, and waking up is what moves a thread to an idle one.
    while (sched_getcpu() != recruiters_cpu_.load(std::memory_order_relaxed)) {
      for (int attempt = 0; attempt < 512; ++attempt) {
        if (has_offer()) return true;
        relax();
      }
      if (std::chrono::steady_clock::now() > deadline) break;
      std::this_thread::yield();
    }
    return false;
  }

  void sleep() {
    is_asleep_ = 1;
    if (!has_offer()) is_asleep_.wait(1);
    is_asleep_ = 0;
  }

  std::atomic<Ticket> state_ = idle;
  std::atomic<int> is_asleep_ = 0;
  std::atomic<int> recruiters_cpu_ = -1;
  Assignment assignment_{};
};

/// One thread's part in a job. It ends when the workers that it recruited have ended theirs.
class Participant {
 public:
  explicit Participant(const Assignment& assignment) : job_(*assignment.job), own_(assignment.first) {
    recruit(own_, assignment.end);
  }

  bool found_busy_workers() const { return !vacancies_.empty(); }

  void work() {
    const ThreadState outer = this_thread;
    this_thread = {.is_in_task = true, .plans_for_one = job_.plans_for_one};
    drain(own_);
    const auto queues = static_cast<int>(job_.queues.size());
    for (int distance = 1; distance < static_cast<int>(std::bit_ceil(job_.queues.size())); ++distance) {
      if (job_.is_drained.load(std::memory_order_relaxed)) break;
      if ((own_ ^ distance) < queues) drain(own_ ^ distance);
    }
    if (queues > 2) job_.is_drained.store(true, std::memory_order_relaxed);
    this_thread = outer;
    for (const auto& [worker, ticket] : recruits_) worker->join(ticket);
  }

 private:
  /// Its lists never allocate, since it must not throw while workers hold the job.
  static constexpr std::size_t most_recruits = 64;

  struct Recruit {
    Worker* worker;
    Worker::Ticket ticket;
  };

  bool offer(int first, int end) {
    if (recruits_.size() == most_recruits) return false;
    Worker& worker = job_.workers[(job_.first_worker + first - 1) % job_.workers.size()];
    const std::optional<Worker::Ticket> ticket = worker.offer({&job_, first, end});
    if (ticket) recruits_.push_back({&worker, *ticket});
    return ticket.has_value();
  }

  /// Finds workers for the queues after `root` and before `end`.
  void recruit(int root, int end) {
    for_each_subtree(root, end, [&](int first, int last) {
      if (offer(first, last)) return;
      if (vacancies_.size() < most_recruits) vacancies_.push_back(first);
      recruit(first, last);
    });
  }

  void drain(int queue) {
    while (const std::optional<int> task = job_.queues[queue].pop(/*from_front=*/queue == own_)) {
      // Another caller may have let its workers go by now.
      while (filled_ < vacancies_.size() && offer(vacancies_[filled_], vacancies_[filled_] + 1)) ++filled_;
      try {
        job_.task(*task);
      } catch (...) {
        if (!job_.has_failed.exchange(true)) job_.error = std::current_exception();
      }
    }
  }

  Job& job_;
  int own_;
  InlineVector<Recruit, most_recruits> recruits_;
  /// The queues whose workers were busy, and how many of them have had theirs since.
  InlineVector<int, most_recruits> vacancies_;
  std::size_t filled_ = 0;
};

void Worker::serve() {
  if (node != nullptr) CoreSet(node->cpus).bind();
  const DefaultFloatMode mode;
  for (;;) {
    Ticket state = state_.load(std::memory_order_relaxed);
    if (state % phases == offered && state_.compare_exchange_strong(state, state + 1, std::memory_order_acquire)) {
      Participant(assignment_).work();
      state_.store(state - offered + phases, std::memory_order_release);
    } else if (!spin_for_offer()) {
      sleep();
    }
  }
}

class Pool {
 public:
  Pool() : workers_(full_size() - 1) {
    // The caller counts as thread 0.
    const std::vector<int> placement = nodes_of_threads(nodes_, full_size());
    for (int thread = static_cast<int>(placement.size()) - 1; thread > 0; --thread) {
      const NumaNode& node = nodes_[placement[thread]];
      workers_[thread - 1].node = &node;
      nearest_worker_.resize(std::max<std::size_t>(nearest_worker_.size(), node.cpus.back() + 1));
      for (const int cpu : node.cpus) nearest_worker_[cpu] = thread - 1;
    }
    fill();
  }

  /// With fewer workers than its size, as when the system has no more threads, the same tasks give the same results.
  void fill() {
    const std::scoped_lock lock(filling_);
    const int threads = size_setting() != nullptr ? full_size() : std::min(full_size(), usable_cores());
    const auto serve = [](void* worker) -> void* { static_cast<Worker*>(worker)->serve(); };
    while (started_ < threads - 1 && start_thread("plait-pool", serve, &workers_[started_])) ++started_;
  }

  void run(int count, FunctionRef<void(int)> task) {
    const int workers = started_.load(std::memory_order_relaxed);
    // The queues are on the stack, since a commit must not fail for want of memory. The limit keeps them to 16 KB.
    const int width = std::min({count, workers + 1, 256});
    auto* queues =
        static_cast<TaskQueue*>(__builtin_alloca_with_align(width * sizeof(TaskQueue), 8 * alignof(TaskQueue)));
    std::uninitialized_default_construct_n(queues, width);
    Job job{.task = task,
            .queues = {queues, static_cast<std::size_t>(width)},
            .workers = std::span(workers_).first(workers),
            .first_worker = nearest_worker() + this_thread.offset,
            .plans_for_one = this_thread.plans_for_one};
    for (int i = 0; i < width; ++i)
      job.queues[i].assign(first_task_of(i, width, count), first_task_of(i + 1, width, count));
    Participant caller({&job, 0, width});
    if (caller.found_busy_workers()) this_thread.offset = (this_thread.offset + width - 1) % workers;
    caller.work();
    if (job.error) std::rethrow_exception(job.error);
  }

 private:
  unsigned nearest_worker() const {
    const std::size_t cpu = nearest_worker_.empty() ? 0 : sched_getcpu();
    return cpu < nearest_worker_.size() ? nearest_worker_[cpu] : 0;
  }

  const std::vector<NumaNode> nodes_ = usable_nodes();
  std::vector<Worker> workers_;
  /// For each CPU, the first worker on its node. Empty if workers are not bound to nodes.
  std::vector<unsigned> nearest_worker_;
  std::mutex filling_;
  std::atomic<int> started_ = 0;
};

}  // namespace

int pool_size() { return this_thread.plans_for_one ? 1 : full_size(); }

SingleThreadScope::SingleThreadScope()
    : was_in_task_(std::exchange(this_thread.is_in_task, false)),
      planned_for_one_(std::exchange(this_thread.plans_for_one, true)) {}

SingleThreadScope::~SingleThreadScope() {
  this_thread.is_in_task = was_in_task_;
  this_thread.plans_for_one = planned_for_one_;
}

void plan_pool_size(int threads) { planned_size = threads; }

void fill_pool() { immortal<Pool>().fill(); }

bool in_parallel_task() { return this_thread.is_in_task; }

void run_tasks(int count, FunctionRef<void(int)> task) {
  if (count <= 1 || this_thread.is_in_task || full_size() == 1) {
    for (int i = 0; i < count; ++i) task(i);
  } else if (this_thread.runner == nullptr) {
    immortal<Pool>().run(count, task);
  } else {
    (*this_thread.runner)(count, [&](int i) {
      const ThreadState outer = std::exchange(this_thread, {true, this_thread.plans_for_one});
      task(i);
      this_thread = outer;
    });
  }
}

void divert_tasks(const TaskRunner* runner) { this_thread.runner = runner; }

}  // namespace plait::detail
