#pragma once

#include <mpi.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/immortal.h"

namespace plait::mpi {

/// What all groups of this process share.
struct Library {
  /// Held around each use of MPI, which is all that a host's `MPI_THREAD_SERIALIZED` asks for, and never while waiting.
  std::mutex mutex;
  /// Memory that transfers which were given up on may still touch.
  std::vector<std::shared_ptr<const void>> abandoned;
  std::atomic<bool> lost_a_rank = false;
  /// How many threads have been waiting for other ranks for more than a moment.
  std::atomic<int> long_waits = 0;
  /// Guarded by `mutex`.
  bool is_finalizing = false;
};

inline Library& library() { return detail::immortal<Library>(); }

/// The tags of messages on a group's communicator.
inline constexpr int data_tag = 0, heartbeat_tag = 1;

}  // namespace plait::mpi
