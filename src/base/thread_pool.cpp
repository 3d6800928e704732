#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "base/float_mode.h"
#include "base/immortal.h"
#include "base/spin.h"
#include "base/threads.h"
#include "plait/base/error.h"

namespace plait::detail {
namespace {

thread_local bool running_task = false;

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

/// Where a caller offers its tasks. All that a worker needs is in one cache line, since each line that moves between
/// cores costs as much as a small kernel. The caller takes tasks from the front and workers take them from the back,
/// so that successive kernels find the same part of their data in the same core's cache.
class alignas(128) Board {
 public:
  bool try_occupy() {
    return !occupied_.load(std::memory_order_relaxed) && !occupied_.exchange(true, std::memory_order_acquire);
  }
  bool has_tasks() const { return is_open(unclaimed_.load()); }

  /// For the occupant. It calls `announce` once workers can see the tasks.
  void serve(int count, FunctionRef<void(int)> task, const auto& announce) {
    task_ = task;
    finished_.store(0, std::memory_order_relaxed);
    unclaimed_.store({1, count});
    announce();
    int own = 0;
    for (std::optional<int> next = 0; next; next = claim(/*from_front=*/true), ++own) run(*next);
    wait_until([&] { return finished_.load(std::memory_order_acquire) == count - own; });
    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    occupied_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
  }

  /// For workers. The occupant stays until a claimed task has finished, so the task is safe to read after the claim.
  bool help() {
    const std::optional<int> next = claim(/*from_front=*/false);
    if (!next) return false;
    run(*next);
    finished_.fetch_add(1, std::memory_order_release);
    return true;
  }

  void vacate() {
    unclaimed_ = Range{0, 0};
    occupied_ = false;
  }

 private:
  struct alignas(8) Range {
    int begin, end;
  };
  static bool is_open(Range range) { return range.begin < range.end; }

  std::optional<int> claim(bool from_front) {
    for (Range range = unclaimed_.load(std::memory_order_relaxed); is_open(range);) {
      const Range rest = from_front ? Range{range.begin + 1, range.end} : Range{range.begin, range.end - 1};
      if (unclaimed_.compare_exchange_weak(range, rest, std::memory_order_acquire, std::memory_order_relaxed)) {
        return from_front ? range.begin : rest.end;
      }
    }
    return std::nullopt;
  }

  void run(int task) {
    running_task = true;
    try {
      task_(task);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
    running_task = false;
  }

  static constexpr auto no_task = [](int) {};

  std::atomic<Range> unclaimed_ = Range{0, 0};
  std::atomic<int> finished_ = 0;
  std::atomic<bool> failed_ = false;
  FunctionRef<void(int)> task_ = no_task;
  std::exception_ptr error_;
  alignas(64) std::atomic<bool> occupied_ = false;
};

class Pool {
 public:
  Pool() : boards_(std::min(pool_size(), 16)) {
    // A forked child has no workers, so its callers do all of the work themselves.
    pthread_atfork(nullptr, nullptr, [] { std::ranges::for_each(immortal<Pool>().boards_, &Board::vacate); });
    fill();
  }

  /// With fewer workers than its size, as when the system has no more threads, the same tasks give the same results.
  void fill() {
    const std::scoped_lock lock(filling_);
    const int threads = size_setting() != nullptr ? pool_size() : std::min(pool_size(), usable_cores());
    const auto work = [](void* pool) -> void* { static_cast<Pool*>(pool)->work(); };
    while (workers_ < threads - 1 && start_thread("plait-pool", work, this)) ++workers_;
  }

  /// False if there are already so many callers that the cores are taken.
  bool try_run(int count, FunctionRef<void(int)> task) {
    const auto board = std::ranges::find_if(boards_, &Board::try_occupy);
    if (board == boards_.end()) return false;
    board->serve(count, task, [&] {
      if (const int core = sched_getcpu(); core != callers_core_.load(std::memory_order_relaxed)) callers_core_ = core;
      if (sleepers_.load() == 0) return;
      alarms_.fetch_add(1);
      alarms_.notify_all();
    });
    return true;
  }

 private:
  [[noreturn]] void work() {
    const DefaultFloatMode mode;
    for (;;) {
      if (!std::ranges::any_of(boards_, &Board::help) && !tasks_come_soon()) sleep();
    }
  }

  bool has_tasks() const { return std::ranges::any_of(boards_, &Board::has_tasks); }

  /// The next kernel of a program comes sooner than a sleeping thread could wake, so stay up for a moment.
  bool tasks_come_soon() const {
    const auto bedtime = std::chrono::steady_clock::now() + std::chrono::microseconds(300);
    // On the caller's own core that would only hinder it, and waking up is what moves a thread to an idle one.
    while (sched_getcpu() != callers_core_.load(std::memory_order_relaxed)) {
      for (int turn = 0; turn < 512; ++turn) {
        if (has_tasks()) return true;
        relax();
      }
      if (std::chrono::steady_clock::now() > bedtime) break;
      std::this_thread::yield();
    }
    return false;
  }

  void sleep() {
    const std::uint32_t seen = alarms_.load();
    sleepers_.fetch_add(1);
    if (!has_tasks()) alarms_.wait(seen);
    sleepers_.fetch_sub(1);
  }

  std::vector<Board> boards_;
  std::atomic<std::uint32_t> alarms_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<int> callers_core_ = -1;
  std::mutex filling_;
  int workers_ = 0;
};

}  // namespace

int pool_size() {
  static const int size = configured_size();
  return size;
}

void plan_pool_size(int threads) { planned_size = threads; }

void fill_pool() { immortal<Pool>().fill(); }

bool in_parallel_task() { return running_task; }

void run_tasks(int count, FunctionRef<void(int)> task) {
  if (count > 1 && !running_task && pool_size() > 1 && immortal<Pool>().try_run(count, task)) return;
  for (int i = 0; i < count; ++i) task(i);
}

}  // namespace plait::detail
