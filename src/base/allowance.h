#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

// A container sees all of its host's cores and memory, and may be allowed only a part of them.
namespace plait::detail {

/// The tightest limits of a process's control groups, of either version, and of the groups above them.
struct GroupLimits {
  std::int64_t bytes = INT64_MAX;
  /// The quota of processor time, rounded up.
  std::int64_t cores = INT64_MAX;
};
/// `root` is where `proc` and `sys` are.
GroupLimits read_group_limits(const std::string& root = "");

/// What this process may use of the machine.
std::size_t usable_memory();

}  // namespace plait::detail
