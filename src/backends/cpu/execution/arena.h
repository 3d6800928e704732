#pragma once

#include <algorithm>
#include <cstddef>
#include <map>

#include "backends/cpu/memory/block.h"

namespace plait::cpu {

/// Hands out offsets at compile time as an allocator would at run time, to find a layout for a program's values.
class ArenaLayout {
 public:
  /// The most that was ever in use.
  std::size_t size() const { return size_; }

  /// The place of a value of the same size, the smallest gap that fits, or else the end.
  std::size_t take(std::size_t bytes) {
    bytes = padded(bytes);
    if (const auto after = set_aside_.upper_bound(bytes);
        after != set_aside_.begin() && std::prev(after)->first == bytes) {
      return set_aside_.extract(std::prev(after)).mapped();
    }
    if (std::max(size_, end_ + bytes) > cached_bytes) {
      for (const auto& [size, offset] : std::exchange(set_aside_, {})) add_gap(offset, size);
    }
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      const std::size_t offset = std::exchange(end_, end_ + bytes);
      size_ = std::max(size_, end_);
      return offset;
    }
    const auto [offset, room] = *best;
    gaps_.erase(best);
    if (room > bytes) gaps_[offset + bytes] = room - bytes;
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) { set_aside_.emplace(padded(bytes), offset); }

 private:
  /// While the arena fits in a shared cache, a place is reused only at the same size. Each thread then keeps to the
  /// same lines, and taking lines from another core's cache costs more than the computation on them.
  static constexpr std::size_t cached_bytes = 16 << 20;

  void add_gap(std::size_t offset, std::size_t bytes) {
    if (const auto next = gaps_.extract(offset + bytes)) bytes += next.mapped();
    if (const auto after = gaps_.lower_bound(offset);
        after != gaps_.begin() && std::prev(after)->first + std::prev(after)->second == offset) {
      const auto before = gaps_.extract(std::prev(after));
      offset = before.key();
      bytes += before.mapped();
    }
    if (offset + bytes == end_) {
      end_ = offset;
    } else {
      gaps_[offset] = bytes;
    }
  }

  /// Large arrays get a few lines more, so that those of equal size don't start in the same cache set.
  static std::size_t padded(std::size_t bytes) {
    return round_to_line(std::max<std::size_t>(bytes, 1)) + (bytes >= 16384 ? 5 * cache_line : 0);
  }

  /// Sizes by offset.
  std::map<std::size_t, std::size_t> gaps_;
  /// Offsets by size.
  std::multimap<std::size_t, std::size_t> set_aside_;
  std::size_t end_ = 0, size_ = 0;
};

}  // namespace plait::cpu
