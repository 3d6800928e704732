#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "plait/transforms/replicas.h"

// Groups that span processes and hosts. Link `plait::mpi`.
namespace plait::mpi {

/// How `world` makes its group.
struct Options {
  /// How long a rank waits for another to call `world`, and after that for one that shows no sign of life. A rank may
  /// work alone for any time, unless the program initialized MPI itself: only calls of the group then count as signs.
  std::chrono::milliseconds deadline = std::chrono::minutes(5);
  /// `MPI_Comm_c2f` of the ranks to join, where that is not all of them.
  std::optional<int> communicator;
};

/// The group of every rank's `devices`. All ranks call this, with equally many devices of one platform. In a process
/// that neither mpirun nor Slurm started, it is the group of `devices` alone, and MPI is not touched.
///
/// If the program has not initialized MPI, this does, and MPI is finalized when the process exits. Either way the
/// group has a communicator of its own, so its messages meet no others.
Replicas world(std::vector<Device> devices = {Device()}, const Options& options = {});

}  // namespace plait::mpi
