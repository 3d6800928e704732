#pragma once

#include <chrono>

#include "mpi/library.h"

namespace plait::mpi {

/// Tells a rank that works alone for long, as one that evaluates or saves does, from one that is lost.
///
/// A thread sends every other rank an empty message several times in each deadline, until this is destroyed. A process
/// that is stopped, is exiting or is itself waiting for other ranks sends none, so a deadlock still ends.
class Heartbeat {
 public:
  using Clock = std::chrono::steady_clock;

  /// Beats may arrive at any later time, so `communicator` must never be freed: MPI would give them to its successor.
  static std::shared_ptr<Heartbeat> start(MPI_Comm communicator, int rank, int size,
                                          std::chrono::milliseconds deadline);

  Clock::time_point last_heard_from(int rank) const;

 private:
  Heartbeat(MPI_Comm communicator, int rank, int size) : communicator_(communicator), rank_(rank), last_heard_(size) {}

  /// False once MPI may no longer be used.
  bool beat();

  MPI_Comm communicator_;
  int rank_;
  /// Guarded by the library's mutex.
  std::vector<Clock::time_point> last_heard_;
};

}  // namespace plait::mpi
