// How events get from threads to the profilers that are running.

#include "plait/runtime/profiler.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/immortal.h"
#include "plait/base/error.h"
#include "runtime/labels.h"
#include "runtime/recording.h"

namespace plait {
namespace detail {

constinit std::atomic<bool> any_profiler = false;

struct Span::Open {
  Activity activity;
  std::string name;
  std::int64_t amount;
  Open* outer;
  std::int64_t start = nanoseconds_now(), inner_duration = 0;
};

namespace {

/// It has no destructor, so that other thread-local objects may use Plait in theirs.
struct ThisThread {
  std::int32_t id = 0;
  std::size_t shard = 0;
  std::array<char, 16> name{};
  Span::Open* innermost = nullptr;
};
constinit thread_local ThisThread this_thread;

/// The profilers that are running.
class Listeners {
 public:
  Listeners() {
    // A forked child starts with none, and with no lock that a thread of its parent held.
    pthread_atfork([] { immortal<Listeners>().lock(); }, [] { immortal<Listeners>().unlock(); },
                   [] { immortal<Listeners>().start_afresh(); });
  }

  void add(Recording* recording) {
    const std::scoped_lock all(*this);
    recordings_.push_back(recording);
    any_profiler = true;
  }

  void remove(Recording* recording) {
    const std::scoped_lock all(*this);
    std::erase(recordings_, recording);
    any_profiler = !recordings_.empty();
  }

  void tell(std::size_t shard, const Finished& finished) {
    const std::scoped_lock own(shards_.at(shard).mutex);
    try {
      for (Recording* recording : recordings_) recording->add(shard, finished);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a destructor calls this, so the event is lost.
    }
  }

  void lock() {
    for (Shard& shard : shards_) shard.mutex.lock();
  }
  void unlock() {
    for (Shard& shard : shards_) shard.mutex.unlock();
  }

 private:
  struct alignas(64) Shard {
    std::mutex mutex;
  };

  void start_afresh() {
    recordings_.clear();
    any_profiler = false;
    this_thread.id = 0;
    unlock();
  }

  /// Reading `recordings_` takes one of them, and changing it takes all.
  std::array<Shard, Recording::shard_count> shards_;
  std::vector<Recording*> recordings_;
};

void introduce_this_thread() {
  static std::atomic<std::size_t> threads_seen = 0;
  this_thread.id = gettid();
  this_thread.shard = threads_seen++ % Recording::shard_count;
  pthread_getname_np(pthread_self(), this_thread.name.data(), this_thread.name.size());
}

/// Devices, each of which counts as a thread that does one thing at a time.
class DeviceTracks {
 public:
  void begin() { ++unfinished_; }

  void end(const std::string& device, const std::string& name, std::int64_t launch) noexcept try {
    const std::scoped_lock lock(mutex_);
    Track& track = tracks_.try_emplace(device, first_id + static_cast<std::int32_t>(tracks_.size())).first->second;
    const std::int64_t start = std::max(launch, track.free_since);
    track.free_since = nanoseconds_now();
    const Profile::Event event{.thread = track.id, .start = start, .duration = track.free_since - start};
    immortal<Listeners>().tell(0, {Activity::device, name, device, event, event.duration});
    --unfinished_;
  } catch (const std::bad_alloc&) {
    --unfinished_;  // A plugin's thread calls this, so the event is lost rather than the process.
  }

  /// A result can be read a moment before its device reports it.
  void give_time_to_finish() const {
    for (int attempt = 0; attempt < 1000 && unfinished_ > 0; ++attempt)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  /// Above the id of any thread.
  static constexpr std::int32_t first_id = 1 << 30;
  struct Track {
    std::int32_t id;
    std::int64_t free_since = 0;
  };

  std::mutex mutex_;
  std::map<std::string, Track> tracks_;
  std::atomic<int> unfinished_ = 0;
};

/// Refuses a path before the work rather than after it, and pins it against a change of directory meanwhile.
std::string writable(const std::string& path) {
  if (!std::ofstream(path, std::ios::app))
    fail("profile: ", path, ": cannot write it: ", std::generic_category().message(errno));
  return std::filesystem::absolute(path);
}

void publish(const Profile& profile, const std::string& path) {
  std::fputs(profile.summary().c_str(), stderr);
  profile.write_trace(path);
}

/// What `PLAIT_PROFILE` asks for.
struct WholeRun {
  std::string path;
  pid_t process = getpid();
  Profiler profiler;
};
constinit WholeRun* whole_run = nullptr;

[[gnu::constructor]] void begin_whole_run() {
  const char* path = secure_getenv("PLAIT_PROFILE");
  if (path == nullptr || *path == '\0') return;
  try {
    std::string named = path;
    if (const std::size_t mark = named.find("%p"); mark != std::string::npos) named.replace(mark, 2, text(getpid()));
    whole_run = new WholeRun{.path = writable(named), .profiler = Profiler()};
  } catch (const std::exception& error) {
    std::fprintf(stderr, "PLAIT_PROFILE: %s\n", error.what());
  }
}

[[gnu::destructor]] void end_whole_run() {
  if (whole_run == nullptr || whole_run->process != getpid()) return;
  try {
    publish(whole_run->profiler.stop(), whole_run->path);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "PLAIT_PROFILE: %s\n", error.what());
  }
}

}  // namespace

void Span::begin(Activity activity, std::string name, std::size_t amount) {
  if (this_thread.id == 0) introduce_this_thread();
  if (name.size() > Recording::longest_name) name.resize(Recording::longest_name);
  open_ = new Open{activity, std::move(name), static_cast<std::int64_t>(amount), this_thread.innermost};
  this_thread.innermost = open_;
}

void Span::end() noexcept {
  const std::unique_ptr<Open> open(open_);
  const std::int64_t duration = nanoseconds_now() - open->start;
  this_thread.innermost = open->outer;
  if (open->outer != nullptr) open->outer->inner_duration += duration;
  const Profile::Event event{0, this_thread.id, open->start, duration, open->amount};
  immortal<Listeners>().tell(
      this_thread.shard, {open->activity, open->name, this_thread.name.data(), event, duration - open->inner_duration});
}

}  // namespace detail

using detail::immortal;

void runtime::run_recorded(Activity activity, const ir::Label& label, std::string_view what,
                           detail::FunctionRef<void()> work) {
  const detail::Span span(activity, [&] {
    std::string name = to_string(label);
    return std::move(name.append(name.empty() ? "" : ": ").append(what));
  });
  const LabelScope label_scope(label);
  work();
}

std::function<void()> runtime::begin_on_device(Device device, std::int64_t launch) {
  const detail::Span::Open* cause = detail::this_thread.innermost;
  std::function<void()> end = [track = to_string(device), name = cause != nullptr ? cause->name : "a program", launch] {
    immortal<detail::DeviceTracks>().end(track, name, launch);
  };
  immortal<detail::DeviceTracks>().begin();
  return end;
}

Profiler::Profiler(const ProfilerOptions& options) {
  if (options.max_events < 0) fail("Profiler: max_events must not be negative, but is ", options.max_events);
  recording_ = std::make_unique<detail::Recording>(options.max_events);
  immortal<detail::Listeners>().add(recording_.get());
}

Profiler::~Profiler() {
  if (recording_) immortal<detail::Listeners>().remove(recording_.get());
}

Profile Profiler::stop() {
  if (!recording_) fail("Profiler: it has been stopped already; make a new one to record again");
  immortal<detail::DeviceTracks>().give_time_to_finish();
  immortal<detail::Listeners>().remove(recording_.get());
  return std::exchange(recording_, nullptr)->finish();
}

Profile profile(const std::string& path, detail::FunctionRef<void()> work) {
  const std::string target = detail::writable(path);
  Profiler profiler;
  work();
  Profile recorded = profiler.stop();
  detail::publish(recorded, target);
  return recorded;
}

}  // namespace plait
