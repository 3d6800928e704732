#include "mpi/heartbeat.h"

#include <algorithm>
#include <thread>

#include "base/threads.h"

namespace plait::mpi {
namespace {

/// MPI deletes the attributes of `MPI_COMM_SELF` first when it is finalized, whether by Plait or by the program.
int watch_for_finalizing() {
  const auto note = [](MPI_Comm, int, void*, void*) {
    const std::scoped_lock lock(library().mutex);
    library().is_finalizing = true;
    return MPI_SUCCESS;
  };
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note, &key, nullptr);
  return MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

}  // namespace

std::shared_ptr<Heartbeat> Heartbeat::start(MPI_Comm communicator, int rank, int size,
                                            std::chrono::milliseconds deadline) {
  [[maybe_unused]] static const int watching = watch_for_finalizing();
  std::shared_ptr<Heartbeat> heartbeat(new Heartbeat(communicator, rank, size));
  const auto interval = std::clamp(deadline / 8, std::chrono::milliseconds(1), std::chrono::milliseconds(10'000));
  const detail::ThreadStartScope scope;
  std::thread([interval, weak = std::weak_ptr(heartbeat)] {
    for (;;) {
      std::this_thread::sleep_for(interval);
      if (const auto self = weak.lock(); !self || !self->beat()) return;
    }
  }).detach();
  return heartbeat;
}

Heartbeat::Clock::time_point Heartbeat::last_heard_from(int rank) const {
  const std::scoped_lock lock(library().mutex);
  return last_heard_[rank];
}

bool Heartbeat::beat() {
  const std::scoped_lock lock(library().mutex);
  if (library().is_finalizing || library().lost_a_rank) return false;
  for (int peer = 0; peer < std::ssize(last_heard_) && library().long_waits == 0; ++peer) {
    MPI_Request sent = MPI_REQUEST_NULL;
    if (peer != rank_ && MPI_Isend(nullptr, 0, MPI_BYTE, peer, heartbeat_tag, communicator_, &sent) == MPI_SUCCESS) {
      MPI_Request_free(&sent);
    }
  }
  for (;;) {
    int has_come = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, heartbeat_tag, communicator_, &has_come, &status);
    if (has_come == 0) return true;
    MPI_Recv(nullptr, 0, MPI_BYTE, status.MPI_SOURCE, heartbeat_tag, communicator_, MPI_STATUS_IGNORE);
    last_heard_[status.MPI_SOURCE] = Clock::now();
  }
}

}  // namespace plait::mpi
