#include "backends/cpu/memory/block.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "backends/cpu/memory/free_list.h"
#include "base/allowance.h"
#include "plait/base/error.h"
#include "plait/runtime/memory.h"
#include "runtime/supervisor.h"

namespace plait::cpu {
namespace {

/// `malloc` serves smaller blocks well, but returns larger ones to the system.
constexpr std::size_t smallest_mapped = 96 << 10;
/// Blocks start at different offsets in their first page, so that arrays walked together don't share cache sets.
constexpr std::size_t stagger = 4096;

void free_on_heap(std::byte* data, std::size_t bytes) {
  std::free(data);
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::size_t freed = 0;
  freed += bytes;
  if (freed < 16 << 20) return;
  freed = 0;
  note_freed_heap();
}

std::byte* allocate(std::size_t bytes) {
  if (guards_pages()) {
    const std::size_t usable = round_up(bytes, page_size());
    std::byte* start = map_pages(page_size() + usable + page_size());
    if (start == nullptr) return nullptr;
    mprotect(start, page_size(), PROT_NONE);
    mprotect(start + page_size() + usable, page_size(), PROT_NONE);
    std::fill_n(start + page_size(), usable, std::byte{0x7f});  // So that reading before writing shows too.
    return start + page_size() + usable - bytes;
  }
  if (bytes < smallest_mapped) return static_cast<std::byte*>(std::aligned_alloc(cache_line, round_to_line(bytes)));
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::size_t blocks_made = 0;
  std::byte* start = take_mapping(size_class(bytes + stagger));
  return start == nullptr ? nullptr : start + blocks_made++ * 9 * cache_line % stagger;
}

}  // namespace

bool guards_pages() {
  static const bool guards = std::getenv("PLAIT_GUARD_PAGES") != nullptr;
  return guards;
}

Block::Block(std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  if (auto* supervisor = runtime::Supervisor::current()) supervisor->reserve(bytes);
  // The system would promise more than it has, and kill the process when that is touched.
  if (bytes > detail::usable_memory()) {
    fail("cpu: out of memory: ", bytes, " bytes were asked for, and this process may use ", detail::usable_memory());
  }
  data_ = allocate(bytes);
  if (data_ != nullptr) return;
  release_idle_memory();
  data_ = allocate(bytes);
  if (data_ == nullptr) fail("cpu: out of memory: the system refused ", bytes, " more bytes");
}

void Block::release() noexcept {
  if (auto* supervisor = runtime::Supervisor::current()) supervisor->release(bytes_);
  std::byte* start = data_ - reinterpret_cast<std::uintptr_t>(data_) % page_size();
  if (guards_pages()) {
    munmap(start - page_size(), round_up(bytes_, page_size()) + 2 * page_size());
  } else if (bytes_ < smallest_mapped) {
    free_on_heap(data_, bytes_);
  } else {
    recycle_mapping(start, size_class(bytes_ + stagger));
  }
}

}  // namespace plait::cpu
