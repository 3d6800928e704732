#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/sharded.h"
#include "plait/tensor/handle.h"
#include "plait/tensor/settings_watch.h"

namespace plait::detail {

/// The handles and settings that one trace read and that outlived it. The trace is stale once any of them changes.
class CaptureWatch {
 public:
  CaptureWatch() = default;
  CaptureWatch(const CaptureWatch&) = delete;
  CaptureWatch& operator=(const CaptureWatch&) = delete;
  ~CaptureWatch();

  bool is_stale() const {
    return stale_.load(std::memory_order_acquire) ||
           (has_settings_.load(std::memory_order_relaxed) && have_settings_changed());
  }
  /// The same, and it forgets the changes of handles.
  bool clear_stale() { return stale_.exchange(false) || is_stale(); }

  /// Ends the tracing. Until then, the tracing thread may change the body's own handles.
  void close();
  /// Until `close`, this thread traces the body again, and so may again change those.
  void reopen();

  /// Also watches what a callee's trace does.
  void inherit(const CaptureWatch& callee);

  /// While one lives, this thread's reads go to `watch`, or nowhere for null.
  class Scope {
   public:
    explicit Scope(CaptureWatch* watch) : outer_(std::exchange(current_watch, watch)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { current_watch = outer_; }

   private:
    CaptureWatch* outer_;
  };

 private:
  friend void note_handle_read(std::atomic<bool>& watched);
  friend void note_handle_taken(std::uint32_t set_at) noexcept;
  friend void note_handle_changed(std::atomic<bool>& watched, std::uint32_t set_at) noexcept;
  friend void note_settings_read(std::atomic<bool>& watched, std::function<bool()> are_unchanged);
  friend void note_settings_destroyed(std::atomic<bool>& watched, std::uint32_t set_at) noexcept;

  /// The plain fields of one object, which is known by the mark of its `SettingsWatch`.
  struct Settings {
    std::atomic<bool>* mark;
    std::function<bool()> are_unchanged;
  };

  void add(std::atomic<bool>* handle);
  void add(Settings settings);
  void remove(std::atomic<bool>* handle, std::uint32_t set_at);
  bool have_settings_changed() const;
  /// Whether this thread is tracing the body, which gave a handle its value at this time.
  bool is_own(std::uint32_t set_at) const;

  const std::uint32_t begun_at_ = trace_clock.fetch_add(1, std::memory_order_relaxed) + 1;
  std::atomic<bool> stale_ = false;
  std::atomic<bool> has_settings_ = false;
  std::thread::id tracing_thread_ = std::this_thread::get_id();
  std::unordered_set<std::atomic<bool>*> handles_;
  /// Keeps an object from being destroyed while a call compares its settings.
  mutable ShardedMutex settings_mutex_;
  std::vector<Settings> settings_;
};

}  // namespace plait::detail
