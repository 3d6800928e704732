#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <type_traits>

#include "plait/tensor/handle.h"

namespace plait::detail {

/// From now on, each call of the trace in progress asks `are_unchanged` first.
void note_settings_read(std::atomic<bool>& watched, std::function<bool()> are_unchanged);
void note_settings_destroyed(std::atomic<bool>& watched, std::uint32_t set_at) noexcept;

/// Keeps traces from going stale when a plain field of one of Plait's objects changes, such as a dropout rate. Such a
/// field is an ordinary number, and assigning to it runs no code. So a trace that calls, copies or walks the object
/// notes the values of its plain fields, and compares them at each call until the object is destroyed.
///
/// It must be the last member of `Owner`, named `settings_watch`, and `Owner` must be in `nn/settings_watch.cpp`.
template <class Owner>
class SettingsWatch {
 public:
  constexpr SettingsWatch() {
    if (!std::is_constant_evaluated()) set_at_ = trace_clock.load(std::memory_order_relaxed);
  }
  constexpr SettingsWatch(const SettingsWatch& other) : SettingsWatch() { other.read(); }
  constexpr SettingsWatch(SettingsWatch&& other) noexcept : SettingsWatch() { other.taken(); }
  constexpr SettingsWatch& operator=(const SettingsWatch& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    other.read();
    return *this;
  }
  constexpr SettingsWatch& operator=(SettingsWatch&& other) noexcept {
    other.taken();
    return *this;
  }
  constexpr ~SettingsWatch() {
    if (!std::is_constant_evaluated() && watched_.load(std::memory_order_relaxed)) [[unlikely]] {
      note_settings_destroyed(watched_, set_at_);
    }
  }

  /// Call this wherever the owner's plain fields are read.
  constexpr void read() const {
    if (!std::is_constant_evaluated() && current_watch != nullptr) [[unlikely]] {
      note_read();
    }
  }

 private:
  constexpr void taken() const {
    if (!std::is_constant_evaluated() && current_watch != nullptr) [[unlikely]] {
      note_handle_taken(set_at_);
    }
  }
  void note_read() const;

  std::uint32_t set_at_ = 0;
  mutable std::atomic<bool> watched_ = false;
};

}  // namespace plait::detail
