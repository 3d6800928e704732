#pragma once

#include <cstddef>

// Large blocks are mappings of their own, and are recycled, since touching fresh pages costs more than most kernels do.
// Whatever stays unused for three seconds goes back to the system.
namespace plait::cpu {

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::size_t page_size();

/// The size of mapping that serves `bytes`. There are eight for each power of two, so it is at most an eighth too
/// large.
std::size_t size_class(std::size_t bytes);

/// A new mapping, or null.
std::byte* map_pages(std::size_t bytes);

/// A free or a new mapping of a `size_class`, or null.
std::byte* take_mapping(std::size_t bytes);
void recycle_mapping(std::byte* start, std::size_t bytes) noexcept;

/// Says that much has been given back to `malloc`, which holds on to it until it is told not to.
void note_freed_heap() noexcept;

}  // namespace plait::cpu
