#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/spin.h"

// A cache line that two cores write goes back and forth between them, and with many cores that takes longer than a
// small call does. So what every call changes is split into shards. A thread uses its own, and only the rare work
// that concerns all threads visits the others.
namespace plait::detail {

/// At least twice the number of cores. Threads share shards only when more than this many are alive.
std::size_t shard_count();
/// One more than the highest shard that any thread has had.
std::size_t shards_used();
std::size_t claim_shard() noexcept;

/// The calling thread's shard, which never changes. A later thread may get it once this one has ended.
inline std::size_t own_shard() {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::size_t successor = 0;
  if (successor == 0) [[unlikely]] {
    successor = claim_shard() + 1;
  }
  return successor - 1;
}

/// A `T` and a lock for each shard, on cache lines of their own.
template <class T>
class Sharded {
 public:
  struct alignas(64) Shard : T {
    SpinLock lock;
  };

  Shard& own() { return shards_[own_shard()]; }

  /// Calls `visit` on each shard that may be in use, with its lock held.
  void for_each(const auto& visit) {
    for (Shard& shard : std::span(shards_).first(shards_used())) {
      const std::scoped_lock lock(shard.lock);
      visit(shard);
    }
  }

  /// For a moment at which no shard changes, as `fork` needs.
  void lock_all() {
    for (Shard& shard : shards_) shard.lock.lock();
  }
  void unlock_all() {
    for (Shard& shard : shards_) shard.lock.unlock();
  }

 private:
  std::vector<Shard> shards_ = std::vector<Shard>(shard_count());
};

/// A lock for short sections, whose readers write only to their own shards. Readers that share a shard exclude each
/// other.
class ShardedMutex {
 public:
  void lock_shared() { shards_.own().lock.lock(); }
  void unlock_shared() { shards_.own().lock.unlock(); }
  void lock() { shards_.lock_all(); }
  void unlock() { shards_.unlock_all(); }

 private:
  struct Empty {};
  Sharded<Empty> shards_;
};

/// The same pointer for a shard to keep. Its copies count their references apart from those of `shared`.
template <class T>
std::shared_ptr<T> with_own_count(const std::shared_ptr<T>& shared) {
  struct alignas(64) Padded {
    std::shared_ptr<T> pointer;
  };
  return {std::make_shared<Padded>(shared), shared.get()};
}

}  // namespace plait::detail
