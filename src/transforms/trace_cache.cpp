#include "plait/transforms/trace_cache.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <mutex>
#include <set>
#include <unordered_map>

#include "base/sharded.h"
#include "plait/transforms/jit.h"
#include "transforms/specialization.h"
#include "transforms/trace_difference.h"

namespace plait {
namespace detail {
namespace {

using Found = std::shared_ptr<const Specialization>;

std::atomic<bool> checking_captures = std::getenv("PLAIT_CHECK_CAPTURES") != nullptr;

/// The traces that each thread used last. Each pointer counts its references apart from those of other shards, so
/// warm calls on different threads write to no common memory.
class RecentTraces {
 public:
  /// Sets `reported` if it has told the trace's schedule of this call and those before it.
  Found find(const Arguments& arguments, int replicas, bool& reported) {
    auto& shard = shards_.own();
    const std::scoped_lock lock(shard.lock);
    for (Entry& entry : shard.entries) {
      if (!entry.trace || !entry.trace->serves(arguments, replicas)) continue;
      reported = ++entry.calls >= entry.trace->rechecks.stride();
      if (reported) entry.report();
      return entry.trace;
    }
    return nullptr;
  }

  void add(const Found& trace) {
    Entry entry{with_own_count(trace)};
    auto& shard = shards_.own();
    const std::scoped_lock lock(shard.lock);
    std::swap(shard.entries.at(shard.added++ % shard.entries.size()), entry);
    entry.report();
  }

  void clear() {
    std::vector<Entry> dropped;  // Freed after the locks are released.
    dropped.reserve(shard_count() * Recent().entries.size());
    shards_.for_each([&](Recent& shard) {
      for (Entry& entry : shard.entries) dropped.push_back(std::exchange(entry, {}));
    });
    std::ranges::for_each(dropped, &Entry::report);
  }

 private:
  struct Entry {
    Found trace;
    /// Those that the trace's schedule has yet to hear of.
    std::int64_t calls = 0;

    void report() {
      if (calls > 0) trace->rechecks.count(std::exchange(calls, 0));
    }
  };

  struct Recent {
    std::size_t added = 0;
    std::array<Entry, 6> entries;
  };

  Sharded<Recent> shards_;
};

}  // namespace

class TraceCache::Table {
 public:
  Table(JitOptions options, const std::string& origin)
      : options_(std::move(options)), function_(text(options_.name, " at ", origin)) {}

  Found find(const Arguments& arguments, Body body, int replicas) {
    CaptureWatch* const caller = current_watch;
    const CaptureWatch::Scope unwatched(nullptr);
    bool reported = true;
    Found trace = recent_.find(arguments, replicas, reported);
    if (!trace) {
      std::unique_lock lock(mutex_);
      // A thread inside a body could be what the other tracer is waiting for, so it never waits.
      trace = look_up(arguments, replicas, /*may_wait=*/caller == nullptr, lock);
      if (!trace) return shared_with(caller, trace_anew(arguments, body, replicas, lock));
      lock.unlock();
      recent_.add(trace);
      trace->rechecks.count(1);
    }
    if (is_due(trace, reported) && !recheck(*trace, arguments, body, replicas)) [[unlikely]] {
      const CaptureWatch::Scope watched(caller);
      return find(arguments, body, replicas);
    }
    return shared_with(caller, std::move(trace));
  }

  std::int64_t trace_count() const {
    const std::scoped_lock lock(mutex_);
    return trace_count_;
  }

  std::string last_miss() const {
    const std::scoped_lock lock(mutex_);
    return last_miss_;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// What a callee captures, its caller captures.
  static Found shared_with(CaptureWatch* caller, Found trace) {
    if (caller != nullptr) caller->inherit(trace->watch);
    return trace;
  }

  bool is_due(const Found& trace, bool reported) const {
    const bool checks_all = checking_captures.load(std::memory_order_relaxed);
    if (!options_.recheck_captures && !checks_all) return false;
    if (CalleeRechecks::current != nullptr) return CalleeRechecks::current->meet(trace);
    return checks_all || trace->rechecks.has_failed() || (reported && trace->rechecks.claim());
  }

  /// Throws if tracing again gives another program. Returns false if a change that Plait watches has ended the trace.
  [[gnu::cold, gnu::noinline]] bool recheck(const Specialization& cached, const Arguments& arguments, Body body,
                                            int replicas) const {
    const auto started = RecheckSchedule::Clock::now();
    std::optional<std::string> difference;
    std::exception_ptr error;
    cached.watch.reopen();
    try {
      const CalleeRechecks callees;
      const Found fresh = specialize(options_, function_, arguments, body, replicas);
      difference = trace_difference(cached, *fresh, arguments);
      // A handle that the body assigns to has just lost its mark.
      cached.watch.inherit(fresh->watch);
    } catch (...) {
      error = std::current_exception();
    }
    cached.watch.close();
    if (error) {
      cached.rechecks.failed();
      std::rethrow_exception(error);
    }
    if (!difference) {
      cached.rechecks.passed(RecheckSchedule::Clock::now() - started);
      return true;
    }
    if (cached.watch.is_stale()) return false;
    cached.rechecks.failed();
    fail(function_, ": a C++ value that it captures has changed since it was traced: ", *difference,
         ". Calls since the change may have used the old value. Pass that value as an argument, or keep it in a "
         "Variable");
  }

  Found look_up(const Arguments& arguments, int replicas, bool may_wait, Lock& lock) {
    const auto has_same_key = [&](const Arguments* other) { return std::ranges::equal(other->key, arguments.key); };
    for (;; traced_.wait(lock)) {
      const auto found = std::ranges::find_if(traces_, [&](const Found& t) { return t->serves(arguments, replicas); });
      if (found != traces_.end()) {
        traces_.splice(traces_.begin(), traces_, found);
        return traces_.front();
      }
      if (!may_wait || std::ranges::none_of(in_progress_, has_same_key)) return nullptr;
    }
  }

  Found trace_anew(const Arguments& arguments, Body body, int replicas, Lock& lock) {
    const auto entry = in_progress_.insert(in_progress_.end(), &arguments);
    lock.unlock();
    Found trace;
    std::exception_ptr error;
    try {
      const CalleeRechecks callees;
      trace = specialize(options_, function_, arguments, body, replicas);
      CalleeRechecks::current->meet(trace);
    } catch (...) {
      error = std::current_exception();
    }
    std::list<Found> dropped;
    lock.lock();
    in_progress_.erase(entry);
    if (trace) keep(trace, dropped);
    lock.unlock();
    traced_.notify_all();
    if (error) std::rethrow_exception(error);
    if (!dropped.empty()) recent_.clear();
    return trace;
  }

  /// Moves the traces that this one displaces to `dropped`.
  void keep(const Found& trace, std::list<Found>& dropped) {
    ++trace_count_;
    if (std::ranges::any_of(trace->closure.captures, [](const Tensor& x) { return x.array().is_traced(); })) {
      last_miss_ = "it captures a value of the trace around it, so its trace cannot be kept";
      return;
    }
    if (trace->watch.is_stale()) {
      last_miss_ = "something that it captures was replaced while it was traced, so its trace cannot be kept";
      return count_stale_capture();
    }
    const auto alike = std::ranges::find_if(traces_, [&](const Found& other) { return other->key == trace->key; });
    last_miss_ = traces_.empty() ? "there was no trace yet"
                                 : trace->difference_from(alike != traces_.end() ? **alike : *traces_.front());
    const bool differs_unseen = !traces_.empty() && alike == traces_.end() && trace->leaves == traces_.front()->leaves;
    if (differs_unseen || (alike != traces_.end() && (*alike)->watch.is_stale())) count_stale_capture();
    if (const LeafText* number = traces_.empty() ? nullptr : trace->changed_number(*traces_.front()))
      count_change(*number);
    traces_.push_front(trace);
    for (auto next = traces_.begin(); next != traces_.end();) {
      const auto candidate = next++;
      if ((*candidate)->watch.is_stale()) dropped.splice(dropped.end(), traces_, candidate);
    }
    if (traces_.size() > capacity) dropped.splice(dropped.end(), traces_, std::prev(traces_.end()));
  }

  /// A number that keeps changing, such as an annealed rate, costs a trace and a compilation in each call.
  void count_change(const LeafText& number) {
    // Many functions are rightly traced for each of some dozens of integers.
    const std::size_t too_many = number.kind == LeafText::Kind::floating ? 8 : 64;
    std::set<std::string>& seen = values_seen_[number.path];
    if (seen.size() == too_many || !seen.insert(number.value).second || seen.size() < too_many) return;
    say(text("has been traced for ", too_many, " values of argument ", number.path,
             ". A plain number selects a trace; make it a Tensor, and one trace serves all values"));
  }

  void count_stale_capture() {
    if (++stale_captures_ != 16) return;
    say("keeps being traced again because a tensor that it captures, a skipped field, or a setting such as a dropout "
        "rate keeps changing. Pass a tensor as an argument or keep it in a Variable, and change the others less often");
  }

  void say(std::string_view remark) const { std::fputs(text("plait: ", function_, " ", remark, "\n").c_str(), stderr); }

  RecentTraces recent_;
  const JitOptions options_;
  const std::string function_;
  mutable std::mutex mutex_;
  std::condition_variable traced_;
  /// The most recently used first.
  std::list<Found> traces_;
  std::list<const Arguments*> in_progress_;
  std::int64_t trace_count_ = 0;
  std::int64_t stale_captures_ = 0;
  /// By the path of the argument.
  std::unordered_map<std::string, std::set<std::string>> values_seen_;
  std::string last_miss_ = "it has not been traced";
};

TraceCache::TraceCache(JitOptions options, const std::string& origin)
    : table_(std::make_unique<Table>(std::move(options), origin)) {}

TraceCache::~TraceCache() = default;

Found TraceCache::find(const Arguments& arguments, Body body, int replicas) {
  return table_->find(arguments, body, replicas);
}

Found TraceCache::find_rechecked(const Arguments& arguments, Body body) {
  const CalleeRechecks all;
  return find(arguments, body);
}

std::int64_t TraceCache::trace_count() const { return table_->trace_count(); }
std::string TraceCache::last_miss() const { return table_->last_miss(); }

std::string to_string(Origin origin) {
  const std::string_view path = origin.file;
  return text(path.substr(path.rfind('/') + 1), ":", origin.line);
}

std::string values_text(const std::vector<LeafText>& leaves) {
  std::string joined;
  for (const LeafText& leaf : leaves) joined += (joined.empty() ? "" : ", ") + leaf.value;
  return joined;
}

Tensor placeholder() {
  const CaptureWatch::Scope unwatched(nullptr);
  static const Tensor* const meaningless = new Tensor(tensor(false));
  return *meaningless;
}

}  // namespace detail

void check_captures(bool enabled) { detail::checking_captures = enabled; }

}  // namespace plait
