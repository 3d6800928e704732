#pragma once

#include <cstddef>
#include <utility>

namespace plait::cpu {

inline constexpr std::size_t cache_line = 64;

constexpr std::size_t round_to_line(std::size_t bytes) { return (bytes + cache_line - 1) / cache_line * cache_line; }

/// Whether `PLAIT_GUARD_PAGES` is set. Every block then ends at a page that faults, and each step of a program runs on
/// blocks of its own: that is how tests check generated code, which sanitizers cannot see.
bool guards_pages();

/// Uninitialized memory. Large blocks are recycled, since touching fresh pages costs more than most kernels do.
class Block {
 public:
  Block() = default;
  /// Throws an `Error` if there is not that much.
  explicit Block(std::size_t bytes);
  Block(Block&& other) noexcept : data_(std::exchange(other.data_, nullptr)), bytes_(other.bytes_) {}
  Block& operator=(Block other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Block() {
    if (data_ != nullptr) release();
  }

  std::byte* data() const { return data_; }

 private:
  void release() noexcept;

  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace plait::cpu
