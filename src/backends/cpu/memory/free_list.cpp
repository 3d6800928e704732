#include "backends/cpu/memory/free_list.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "base/allowance.h"
#include "base/immortal.h"
#include "base/spin.h"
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
/// Once a few megabytes are free, a thread unmaps the old ones each second. It ends when Plait has gone idle.
class FreeList {
 public:
  FreeList() {
    free_.reserve(most_mappings + 1);  // So that giving a mapping back never allocates.
    pthread_atfork([] { instance().lock_.lock(); }, [] { instance().lock_.unlock(); },
                   [] { instance().start_afresh(); });
  }

  static FreeList& instance() { return detail::immortal<FreeList>(); }

  std::byte* take(std::size_t bytes) {
    Lock lock(lock_);
    in_use_ += bytes;
    // The most recently freed is the likeliest to be in a cache.
    const auto found = std::find_if(free_.rbegin(), free_.rend(), [&](const Mapping& m) { return m.bytes == bytes; });
    if (found != free_.rend()) {
      std::byte* start = found->start;
      free_bytes_ -= bytes;
      free_.erase(std::next(found).base());
      return start;
    }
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
    Lock lock(lock_);
    evict_while(lock, [&] { return free_.size() >= most_mappings; });
    free_.push_back({start, bytes, now_});
    in_use_ -= bytes;
    free_bytes_ += bytes;
    evict_while(lock, [&] { return free_bytes_ > most_free_; });
    if (has_sweeper_ || free_bytes_ >= worth_a_sweeper) sweep_later(lock);
  }

  void note_freed_heap() {
    Lock lock(lock_);
    sweep_later(lock);
  }

  void release_all() {
    Lock lock(lock_);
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
    std::byte* start;
    std::size_t bytes;
    Seconds freed_at;
  };
  static constexpr std::size_t always_allowed = 32 << 20;
  static constexpr std::size_t worth_a_sweeper = 4 << 20;
  static constexpr std::size_t most_mappings = 1024;
  static constexpr Seconds longest_unused = 3;

  /// In a child of `fork`, which holds the lock and has no sweeper to give back what it inherited.
  void start_afresh() {
    Lock lock(lock_, std::adopt_lock);
    has_sweeper_ = false;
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
    if (std::exchange(has_sweeper_, true)) return;
    lock.unlock();
    if (detail::start_thread("plait-memory", sweep, this)) return;
    lock.lock();
    has_sweeper_ = false;
    evict_while(lock, [&] { return free_bytes_ >= worth_a_sweeper; });
  }

  static void* sweep(void* list) {
    FreeList& self = *static_cast<FreeList*>(list);
    for (bool is_busy = true; is_busy;) {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      Lock lock(self.lock_);
      const Seconds too_old = ++self.now_ - longest_unused;
      self.evict_while(lock, [&] { return self.free_.front().freed_at <= too_old; });
      is_busy = self.has_sweeper_ = self.last_use_ > too_old;
    }
    self.release_all();
    return nullptr;
  }

  detail::SpinLock lock_;
  /// The oldest is first.
  std::vector<Mapping> free_;
  std::array<std::size_t, 512> evicted_{};
  std::size_t in_use_ = 0, free_bytes_ = 0, peak_ = 0, earned_ = 0, most_free_ = SIZE_MAX;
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
