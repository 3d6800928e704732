#include "backends/cpu/memory/free_list.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "base/allowance.h"
#include "base/immortal.h"
#include "base/sharded.h"
#include "base/threads.h"
#include "plait/runtime/memory.h"

namespace plait {
namespace cpu {
namespace {

/// Under `ulimit -v` or `-d`, what is kept is missed by `new` and by the host, which cannot ask for it back.
std::size_t most_free_under_limits() {
  rlimit space{}, data{};
  getrlimit(RLIMIT_AS, &space);
  getrlimit(RLIMIT_DATA, &data);
  return std::min(space.rlim_cur, data.rlim_cur) / 16;
}

/// Mappings that are free for reuse. At first they stay, together with those in use, within the most that was ever in
/// use at once, so they add nothing to the peak. Having to map a size again shows that the work goes round many sizes,
/// as an eager network does, and earns room for it, up to three times that peak in all.
///
/// The last few that a thread gave back stay in its shard, where it takes and gives them again without the list's
/// lock. The list counts them as in use, and collects them before it maps more, and each time that it sweeps.
///
/// Once a few megabytes are free, a thread unmaps the old ones each second. It ends when Plait has gone idle.
class FreeList {
 public:
  FreeList() {
    // So that giving a mapping back never allocates.
    free_.reserve(most_mappings + detail::shard_count() * most_in_shard);
    pthread_atfork([] { instance().lock_all(); }, [] { instance().unlock_all(); }, [] { instance().start_afresh(); });
  }

  static FreeList& instance() { return detail::immortal<FreeList>(); }

  std::byte* take(std::size_t bytes) {
    if (std::byte* start = take_from_shard(bytes)) return start;
    Lock lock(lock_);
    in_use_ += bytes;
    if (std::byte* start = take_from_list(bytes)) return start;
    collect_shards();
    if (std::byte* start = take_from_list(bytes)) return start;
    peak_ = std::max(peak_, in_use_);
    if (std::size_t& evicted = evicted_of(bytes); evicted > 0) {
      --evicted;
      earned_ = std::min(earned_ + bytes, 2 * peak_ + always_allowed);
    }
    const std::size_t limit = std::min(peak_ + earned_, detail::usable_memory() / 2);
    evict_while(lock, [&] { return in_use_ + free_bytes_ > limit; });
    lock.unlock();
    const std::size_t most_free = most_free_under_limits();
    std::byte* start = map_pages(bytes);
    lock.lock();
    most_free_ = most_free;
    if (start == nullptr) in_use_ -= bytes;
    return start;
  }

  void give(std::byte* start, std::size_t bytes) {
    if (give_to_shard(start, bytes)) return;
    Lock lock(lock_);
    evict_while(lock, [&] { return free_.size() >= most_mappings; });
    {
      auto& shard = shards_.own();
      const std::scoped_lock own(shard.lock);
      if (shard.count == most_in_shard) move_oldest_to_list(shard);
      shard.mappings[shard.count++] = {start, bytes};
      shard_bytes_ += bytes;
    }
    if (free_bytes_ + shard_bytes_ > most_free_) collect_shards();
    evict_while(lock, [&] { return free_bytes_ > most_free_; });
    if (has_sweeper_ || free_bytes_ + shard_bytes_ >= worth_a_sweeper) sweep_later(lock);
  }

  void note_freed_heap() {
    if (is_use_noted_.load(std::memory_order_relaxed)) return;
    Lock lock(lock_);
    sweep_later(lock);
  }

  void release_all() {
    Lock lock(lock_);
    collect_shards();
    std::size_t left = free_.size();  // Other threads may keep adding more.
    evict_while(lock, [&] { return left-- > 0; });
    peak_ = in_use_;
    earned_ = 0;
    evicted_ = {};
    lock.unlock();
    malloc_trim(0);
  }

 private:
  using Lock = std::unique_lock<detail::SpinLock>;
  /// The sweeper counts them, so that freeing reads no clock.
  using Seconds = std::int64_t;

  struct Mapping {
    std::byte* start = nullptr;
    std::size_t bytes = 0;
    Seconds freed_at = 0;
  };
  static constexpr std::size_t always_allowed = 32 << 20;
  static constexpr std::size_t worth_a_sweeper = 4 << 20;
  static constexpr std::size_t most_mappings = 1024;
  static constexpr std::size_t most_in_shard = 4;
  static constexpr Seconds longest_unused = 3;

  struct Cache {
    /// The oldest is first.
    std::array<Mapping, most_in_shard> mappings{};
    std::size_t count = 0;
    /// The bytes that were taken from here, and so may come back without the list's knowing.
    std::size_t room = 0;

    Mapping remove(std::size_t i) {
      std::rotate(mappings.begin() + i, mappings.begin() + i + 1, mappings.begin() + count);
      return mappings[--count];
    }
  };

  std::byte* take_from_shard(std::size_t bytes) {
    auto& shard = shards_.own();
    const std::scoped_lock lock(shard.lock);
    for (std::size_t i = shard.count; i-- > 0;) {
      if (shard.mappings[i].bytes != bytes) continue;
      shard.room += bytes;
      return shard.remove(i).start;
    }
    return nullptr;
  }

  bool give_to_shard(std::byte* start, std::size_t bytes) {
    auto& shard = shards_.own();
    const std::scoped_lock lock(shard.lock);
    if (shard.count == most_in_shard || shard.room < bytes) return false;
    shard.room -= bytes;
    shard.mappings[shard.count++] = {start, bytes};
    return true;
  }

  void move_oldest_to_list(Cache& shard) {
    const Mapping oldest = shard.remove(0);
    free_.push_back({oldest.start, oldest.bytes, now_});
    shard_bytes_ -= oldest.bytes;
    in_use_ -= oldest.bytes;
    free_bytes_ += oldest.bytes;
  }

  void collect_shards() {
    if (shard_bytes_ == 0) return;
    shards_.for_each([&](Cache& shard) {
      while (shard.count > 0) move_oldest_to_list(shard);
      shard_bytes_ -= std::exchange(shard.room, 0);
    });
  }

  /// The most recently freed is the likeliest to be in a cache.
  std::byte* take_from_list(std::size_t bytes) {
    const auto found = std::find_if(free_.rbegin(), free_.rend(), [&](const Mapping& m) { return m.bytes == bytes; });
    if (found == free_.rend()) return nullptr;
    std::byte* start = found->start;
    free_bytes_ -= bytes;
    free_.erase(std::next(found).base());
    return start;
  }

  void lock_all() {
    lock_.lock();
    shards_.lock_all();
  }
  void unlock_all() {
    shards_.unlock_all();
    lock_.unlock();
  }

  /// In a child of `fork`, which holds the locks and has no sweeper to give back what it inherited.
  void start_afresh() {
    unlock_all();
    Lock lock(lock_);
    is_use_noted_ = has_sweeper_ = false;
    collect_shards();
    evict_while(lock, [] { return true; });
  }

  /// Unmaps the oldest, without the lock, for as long as there are any and `is_needed`.
  void evict_while(Lock& lock, const auto& is_needed) {
    while (!free_.empty() && is_needed()) {
      const Mapping oldest = free_.front();
      free_.erase(free_.begin());
      free_bytes_ -= oldest.bytes;
      ++evicted_of(oldest.bytes);
      lock.unlock();
      munmap(oldest.start, oldest.bytes);
      lock.lock();
    }
  }

  /// How many of a size class were given up, and not yet missed.
  std::size_t& evicted_of(std::size_t bytes) {
    return evicted_[8 * std::countl_zero(bytes) + bytes / (std::bit_floor(bytes) / 8) % 8];
  }

  void sweep_later(Lock& lock) {
    last_use_ = now_;
    is_use_noted_.store(true, std::memory_order_relaxed);
    if (std::exchange(has_sweeper_, true)) return;
    lock.unlock();
    if (detail::start_thread("plait-memory", sweep, this)) return;
    lock.lock();
    is_use_noted_ = has_sweeper_ = false;
    collect_shards();
    evict_while(lock, [&] { return free_bytes_ >= worth_a_sweeper; });
  }

  static void* sweep(void* list) {
    FreeList& self = *static_cast<FreeList*>(list);
    for (bool is_busy = true; is_busy;) {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      Lock lock(self.lock_);
      self.collect_shards();
      self.is_use_noted_ = false;
      const Seconds too_old = ++self.now_ - longest_unused;
      self.evict_while(lock, [&] { return self.free_.front().freed_at <= too_old; });
      is_busy = self.has_sweeper_ = self.last_use_ > too_old;
    }
    self.release_all();
    return nullptr;
  }

  detail::Sharded<Cache> shards_;
  /// Whether `last_use_` is now, and a sweeper runs.
  std::atomic<bool> is_use_noted_ = false;
  alignas(64) detail::SpinLock lock_;
  /// The oldest is first.
  std::vector<Mapping> free_;
  std::array<std::size_t, 512> evicted_{};
  std::size_t in_use_ = 0, free_bytes_ = 0, peak_ = 0, earned_ = 0, most_free_ = SIZE_MAX;
  /// The mappings and the room of all shards.
  std::size_t shard_bytes_ = 0;
  Seconds now_ = 0, last_use_ = 0;
  bool has_sweeper_ = false;
};

/// Making it allocates, which a destructor must not be the first to do.
[[maybe_unused]] const FreeList& made_at_load = FreeList::instance();

}  // namespace

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

std::size_t size_class(std::size_t bytes) { return round_up(bytes, std::max(std::bit_floor(bytes) / 8, page_size())); }

std::byte* map_pages(std::size_t bytes) {
  constexpr std::size_t huge_page = 2 << 20;
  const std::size_t slack = bytes >= huge_page ? huge_page : 0;
  void* mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapped);
  if (slack == 0) return start;
  const std::size_t skipped = (huge_page - reinterpret_cast<std::uintptr_t>(start) % huge_page) % huge_page;
  if (skipped > 0) munmap(start, skipped);
  munmap(start + skipped + bytes, slack - skipped);
  madvise(start + skipped, bytes, MADV_HUGEPAGE);
  return start + skipped;
}

std::byte* take_mapping(std::size_t bytes) { return FreeList::instance().take(bytes); }
void recycle_mapping(std::byte* start, std::size_t bytes) noexcept { FreeList::instance().give(start, bytes); }
void note_freed_heap() noexcept { FreeList::instance().note_freed_heap(); }

}  // namespace cpu

void release_idle_memory() { cpu::FreeList::instance().release_all(); }

}  // namespace plait
