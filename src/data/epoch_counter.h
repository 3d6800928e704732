#pragma once

#include <atomic>
#include <cstdint>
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
  std::int64_t take() { return static_cast<std::int64_t>(next_++); }
  /// It never goes back, so a fixed pass between two others does not make them alike.
  void continue_after(std::int64_t epoch) {
    const std::uint64_t after = epoch < 0 ? 0 : static_cast<std::uint64_t>(epoch) + 1;
    for (std::uint64_t seen = next_; seen < after && !next_.compare_exchange_weak(seen, after);) {
    }
  }

  /// The same counter whenever `key` is the same.
  std::shared_ptr<EpochCounter> branch(std::uint64_t key) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<EpochCounter>& found = branches_[key];
    if (!found) found = std::make_shared<EpochCounter>();
    return found;
  }

 private:
  std::atomic<std::uint64_t> next_ = 0;
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<EpochCounter>> branches_;
};

}  // namespace plait::detail
