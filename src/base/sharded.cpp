#include "base/sharded.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/immortal.h"

namespace plait::detail {
namespace {

using Count = std::atomic<int>;

struct Claims {
  // Unlike the destructor of a `thread_local`, a key cannot abort the process for want of memory.
  Claims() : has_key(pthread_key_create(&key, [](void* count) { --*static_cast<Count*>(count); }) == 0) {}

  /// How many live threads have each shard.
  std::vector<Count> threads = std::vector<Count>(std::max(64U, 2 * std::thread::hardware_concurrency()));
  std::atomic<std::size_t> used = 0;
  pthread_key_t key{};
  bool has_key;
};

}  // namespace

std::size_t shard_count() { return immortal<Claims>().threads.size(); }
std::size_t shards_used() { return immortal<Claims>().used; }

std::size_t claim_shard() noexcept {
  auto& claims = immortal<Claims>();
  // The first of those with the fewest threads, which keeps `shards_used` low.
  for (int fewest = 0;; ++fewest) {
    for (std::size_t shard = 0; shard < claims.threads.size(); ++shard) {
      Count& count = claims.threads[shard];
      if (int seen = count; seen > fewest || !count.compare_exchange_strong(seen, seen + 1)) continue;
      if (claims.has_key) pthread_setspecific(claims.key, &count);
      for (std::size_t used = claims.used; used <= shard && !claims.used.compare_exchange_weak(used, shard + 1);) {
      }
      return shard;
    }
  }
}

}  // namespace plait::detail
