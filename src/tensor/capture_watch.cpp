#include "tensor/capture_watch.h"

#include <algorithm>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "base/immortal.h"

namespace plait::detail {
namespace {

/// Who watches each handle, which is known by the address of its mark. Only tracing, and changing a marked handle,
/// come here: a warm call does not.
struct Registry {
  std::mutex mutex;
  std::unordered_map<std::atomic<bool>*, std::unordered_set<CaptureWatch*>> watches;
};

Registry& registry() { return immortal<Registry>(); }

/// Unmarks a handle, and returns those who watched it.
std::unordered_set<CaptureWatch*> take_watches(std::atomic<bool>& watched) {
  watched.store(false, std::memory_order_relaxed);
  const auto entry = registry().watches.extract(&watched);
  return entry.empty() ? std::unordered_set<CaptureWatch*>() : std::move(entry.mapped());
}

}  // namespace

constinit thread_local CaptureWatch* current_watch = nullptr;
alignas(64) constinit std::atomic<std::uint32_t> trace_clock = 1;

CaptureWatch::~CaptureWatch() {
  const std::scoped_lock lock(registry().mutex);
  for (std::atomic<bool>* handle : handles_) {
    const auto entry = registry().watches.find(handle);
    entry->second.erase(this);
    if (entry->second.empty()) registry().watches.erase(entry);
  }
}

void CaptureWatch::close() {
  const std::scoped_lock lock(registry().mutex);
  tracing_thread_ = {};
  handles_.rehash(0);
}

void CaptureWatch::reopen() {
  const std::scoped_lock lock(registry().mutex);
  tracing_thread_ = std::this_thread::get_id();
}

void CaptureWatch::inherit(const CaptureWatch& callee) {
  const std::scoped_lock lock(registry().mutex);
  if (callee.is_stale()) stale_ = true;
  for (const Settings& settings : callee.settings_) add(settings);
  for (std::atomic<bool>* handle : callee.handles_) add(handle);
}

void CaptureWatch::add(std::atomic<bool>* handle) {
  if (handles_.insert(handle).second) registry().watches[handle].insert(this);
}

void CaptureWatch::remove(std::atomic<bool>* handle, std::uint32_t set_at) {
  handles_.erase(handle);
  if (!is_own(set_at)) stale_.store(true, std::memory_order_release);
}

void CaptureWatch::add(Settings settings) {
  if (handles_.contains(settings.mark)) return;
  add(settings.mark);
  const std::scoped_lock lock(settings_mutex_);
  settings_.push_back(std::move(settings));
  has_settings_ = true;
}

bool CaptureWatch::have_settings_changed() const {
  const Scope unwatched(nullptr);
  const std::shared_lock lock(settings_mutex_);
  // An object that is destroyed leaves the list only once it has made the trace stale.
  return stale_ || !std::ranges::all_of(settings_, [](const Settings& each) { return each.are_unchanged(); });
}

bool CaptureWatch::is_own(std::uint32_t set_at) const {
  return tracing_thread_ == std::this_thread::get_id() && static_cast<std::int32_t>(set_at - begun_at_) >= 0;
}

void note_handle_read(std::atomic<bool>& watched) {
  const std::scoped_lock lock(registry().mutex);
  watched.store(true, std::memory_order_relaxed);
  current_watch->add(&watched);
}

void note_handle_taken(std::uint32_t set_at) noexcept {
  if (!current_watch->is_own(set_at)) current_watch->stale_.store(true, std::memory_order_release);
}

void note_handle_changed(std::atomic<bool>& watched, std::uint32_t set_at) noexcept {
  const std::scoped_lock lock(registry().mutex);
  for (CaptureWatch* watch : take_watches(watched)) watch->remove(&watched, set_at);
}

void note_settings_read(std::atomic<bool>& watched, std::function<bool()> are_unchanged) {
  const std::scoped_lock lock(registry().mutex);
  watched.store(true, std::memory_order_relaxed);
  current_watch->add({&watched, std::move(are_unchanged)});
}

void note_settings_destroyed(std::atomic<bool>& watched, std::uint32_t set_at) noexcept {
  const std::scoped_lock lock(registry().mutex);
  for (CaptureWatch* watch : take_watches(watched)) {
    watch->remove(&watched, set_at);
    const std::scoped_lock comparing(watch->settings_mutex_);
    std::erase_if(watch->settings_, [&](const CaptureWatch::Settings& each) { return each.mark == &watched; });
    watch->has_settings_ = !watch->settings_.empty();
  }
}

}  // namespace plait::detail
