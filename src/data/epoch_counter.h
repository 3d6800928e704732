#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace plait::detail {

/// The epoch that a pass gets when its caller names none: the one after the highest so far.
///
/// A random stage makes a counter, and the datasets that are built on that stage share it, so a loop that rebuilds
/// them still goes from epoch to epoch. Datasets that are read side by side, such as two shards, must instead get the
/// same epochs, so each of those counts in a branch of its own.
class EpochCounter {
 public:
  struct Pass {
    const void* dataset = nullptr;
    std::int64_t epoch = 0;
    /// Whether it is open and has handed out nothing. Empty if its caller named the epoch.
    std::function<bool()> is_unread;
  };

  /// The epoch for a pass over `dataset`. Passes over different datasets that are opened together get the same one.
  std::int64_t take(const void* dataset) {
    std::unique_lock lock(mutex_);
    const Pass latest = latest_;
    lock.unlock();
    if (latest.dataset != dataset && latest.is_unread && latest.is_unread()) return latest.epoch;
    lock.lock();
    return static_cast<std::int64_t>(next_++);
  }

  /// The count never goes back, so a fixed pass between two others does not make them alike.
  void note(Pass pass) {
    const std::scoped_lock lock(mutex_);
    if (pass.epoch >= 0) next_ = std::max(next_, static_cast<std::uint64_t>(pass.epoch) + 1);
    latest_ = std::move(pass);
  }

  /// The same counter whenever `key` is the same.
  std::shared_ptr<EpochCounter> branch(std::uint64_t key) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<EpochCounter>& found = branches_[key];
    if (!found) found = std::make_shared<EpochCounter>();
    return found;
  }

 private:
  std::mutex mutex_;
  std::uint64_t next_ = 0;
  Pass latest_;
  std::map<std::uint64_t, std::shared_ptr<EpochCounter>> branches_;
};

}  // namespace plait::detail
