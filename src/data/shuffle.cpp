#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>

#include "data/stage.h"
#include "plait/base/background.h"

namespace plait::detail {
namespace {

constexpr std::int64_t max_buffer_size = std::int64_t{1} << 27;

/// The usual buffered shuffle: output t empties a random slot, which input t + buffer size then fills.
///
/// The slot is a hash of t, so the buffer before any output can be found by looking back until every slot has been
/// drawn once, about B log B steps for B slots. Outputs are worked out from there a block at a time.
class Shuffle final : public Selection {
 public:
  Shuffle(const StagePtr& source, std::int64_t slots, std::uint64_t seed, bool each_epoch)
      : Selection(source, source->size()),
        slots_(slots),
        block_size_(std::max<std::int64_t>(2 * slots, 1 << 16)),
        key_(mix(1, seed)),
        each_epoch_(each_epoch) {}

 private:
  struct Block {
    Position first;
    std::vector<std::int64_t> sources;
  };
  struct Cache {
    std::mutex mutex;
    std::deque<Block> recent;
  };
  static constexpr std::size_t blocks_kept = 4;

  void to_source(std::span<Position> positions) const override {
    Cache& cache = cache_.get();
    const std::scoped_lock lock(cache.mutex);
    for (auto& [epoch, index] : positions) {
      const std::int64_t offset = index % block_size_;
      index = block_at({each_epoch_ ? epoch : 0, index - offset}, cache.recent).sources[offset];
    }
  }

  const Block& block_at(Position first, std::deque<Block>& recent) const {
    for (const Block& block : recent) {
      if (block.first == first) return block;
    }
    if (recent.size() == blocks_kept) recent.pop_back();
    recent.push_front({first, sources_from(first)});
    return recent.front();
  }

  std::vector<std::int64_t> buffer_before(std::uint64_t key, std::int64_t output) const {
    std::vector<std::int64_t> buffer(slots_);
    std::iota(buffer.begin(), buffer.end(), 0);
    for (std::int64_t t = output - 1, untouched = slots_; t >= 0 && untouched > 0; --t) {
      std::int64_t& slot = buffer[mix(key, t) % slots_];
      if (slot >= slots_) continue;
      slot = t + slots_;
      --untouched;
    }
    return buffer;
  }

  std::vector<std::int64_t> sources_from(Position first) const {
    const std::uint64_t key = mix(key_, first.epoch);
    // Once the input has run out the buffer shrinks, and looking back no longer works.
    const std::int64_t refills = size() - slots_;
    const std::int64_t start = std::min(first.index, refills);
    const std::int64_t end = std::min(first.index + block_size_, size());
    std::vector<std::int64_t> buffer = buffer_before(key, start);
    std::vector<std::int64_t> sources;
    sources.reserve(end - first.index);
    for (std::int64_t t = start; t < end; ++t) {
      std::int64_t& slot = buffer[mix(key, t) % buffer.size()];
      if (t >= first.index) sources.push_back(slot);
      slot = t < refills ? t + slots_ : buffer.back();
      if (t >= refills) buffer.pop_back();
    }
    return sources;
  }

  std::int64_t slots_, block_size_;
  std::uint64_t key_;
  bool each_epoch_;
  PerProcess<Cache> cache_;
};

}  // namespace

StagePtr make_shuffle(const StagePtr& source, std::int64_t buffer_size, std::uint64_t seed, bool each_epoch) {
  if (buffer_size > max_buffer_size) {
    fail("shuffle: the buffer holds at most ", max_buffer_size, " elements, but ", buffer_size, " were asked for");
  }
  return std::make_shared<Shuffle>(source, buffer_size, seed, each_epoch);
}

}  // namespace plait::detail
