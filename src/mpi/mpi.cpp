#include "plait/mpi/mpi.h"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <mutex>
#include <string>
#include <thread>

#include "base/threads.h"
#include "mpi/binding.h"
#include "mpi/heartbeat.h"
#include "runtime/transport.h"

namespace plait::mpi {
namespace {

using Clock = std::chrono::steady_clock;
using detail::text;
using runtime::GroupError;

std::chrono::milliseconds time_since(Clock::time_point start) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
}

int asked(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer;
}

/// Why this thread may not call MPI now, or null.
const char* obstacle() {
  if (asked(MPI_Finalized) != 0) return "the program has finalized MPI, so its groups can no longer be used";
  if (asked(MPI_Query_thread) >= MPI_THREAD_SERIALIZED || asked(MPI_Is_thread_main) != 0) return nullptr;
  return "the program initialized MPI for its main thread alone; use MPI_Init_thread with MPI_THREAD_MULTIPLE";
}

void check(int code) {
  if (code == MPI_SUCCESS) return;
  char message[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, message, &length);
  library().lost_a_rank = true;
  throw GroupError(text("mpi: ", std::string_view(message, length)));
}

/// Whether all of the requests end before `is_overdue`, which is told when the wait began. Those that do become null.
bool finish(std::span<MPI_Request> requests, detail::FunctionRef<bool(Clock::time_point)> is_overdue) {
  const auto end_wait = [](std::atomic<int>* waits) { --*waits; };
  std::unique_ptr<std::atomic<int>, decltype(end_wait)> long_wait;
  for (const Clock::time_point start = Clock::now();;) {
    {
      const std::scoped_lock lock(library().mutex);
      for (MPI_Request& request : requests) {
        int done = 0;
        check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
      }
    }
    if (std::ranges::all_of(requests, [](MPI_Request request) { return request == MPI_REQUEST_NULL; })) return true;
    if (is_overdue(start)) break;
    // Data moves only while MPI is polled, so sleeping begins when a rank is plainly busy with something else.
    if (long_wait) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    } else if (time_since(start) < std::chrono::milliseconds(100)) {
      std::this_thread::yield();
    } else {
      long_wait.reset(&library().long_waits);
      ++*long_wait;
    }
  }
  library().lost_a_rank = true;
  return false;
}

/// Every transfer is between two ranks and does not block, so a wait can end, and can say whom it was for.
class MpiTransport final : public runtime::Transport {
 public:
  MpiTransport(MPI_Comm communicator, int rank, int size, std::chrono::milliseconds deadline, bool has_heartbeat)
      : Transport(rank, size),
        communicator_(communicator),
        deadline_(deadline),
        heartbeat_(has_heartbeat ? Heartbeat::start(communicator, rank, size, deadline) : nullptr) {}

  ~MpiTransport() override {
    const std::scoped_lock lock(library().mutex);
    if (!heartbeat_ && failure_.empty() && obstacle() == nullptr) MPI_Comm_free(&communicator_);
  }

 private:
  struct Transfers {
    std::vector<MPI_Request> requests;
    std::vector<int> peers;
  };

  void exchange(std::span<const Bytes> sent, std::span<const Bytes> received) override {
    if (!failure_.empty()) throw GroupError(text(failure_, " (in an earlier call)"));
    if (const char* reason = obstacle()) throw GroupError(text("mpi: ", reason));
    try {
      Transfers transfers;
      // Each rank begins with its neighbour, so that they do not all send to rank 0 at once.
      for (int offset = 1; offset < size(); ++offset) start(MPI_Irecv, received, size() - offset, transfers);
      for (int offset = 1; offset < size(); ++offset) start(MPI_Isend, sent, offset, transfers);
      wait_for(transfers);
    } catch (const std::exception& error) {
      failure_ = error.what();
      const std::scoped_lock lock(library().mutex);
      for (const std::span side : {sent, received}) {
        for (const Bytes& bytes : side) library().abandoned.push_back(bytes.data);
      }
      throw;
    }
  }

  void wait_for(Transfers& transfers) const {
    int late = -1;
    bool has_remarked = false;
    const auto is_overdue = [&](Clock::time_point start) {
      if (time_since(start) <= deadline_) return false;
      for (std::size_t i = 0; i < transfers.requests.size(); ++i) {
        if (transfers.requests[i] == MPI_REQUEST_NULL) continue;
        late = transfers.peers[i];
        if (!heartbeat_ || time_since(heartbeat_->last_heard_from(late)) > deadline_) return true;
      }
      if (!std::exchange(has_remarked, true)) {
        std::fprintf(stderr, "plait: rank %d is still waiting for rank %d, which is busy elsewhere\n", rank(), late);
      }
      return false;
    };
    if (finish(transfers.requests, is_overdue)) return;
    throw GroupError(text("mpi: rank ", late, " has not answered rank ", rank(), " for ", deadline_.count(),
                          " ms. It has died, stalled or made fewer calls",
                          heartbeat_ ? "" : "; if it is only slow, raise mpi::Options::deadline"));
  }

  /// Starts sending or receiving the message of the rank that is `offset` after this one.
  template <class Begin>
  void start(Begin begin, std::span<const Bytes> messages, int offset, Transfers& transfers) const {
    constexpr std::size_t longest_piece = std::size_t{1} << 30;  // MPI counts in `int`.
    const int peer = (rank() + offset) % size();
    auto* data = static_cast<std::byte*>(const_cast<void*>(messages[peer].data.get()));
    const std::scoped_lock lock(library().mutex);
    for (std::size_t done = 0; done < messages[peer].size; done += longest_piece) {
      const auto count = static_cast<int>(std::min(longest_piece, messages[peer].size - done));
      transfers.peers.push_back(peer);
      check(begin(data + done, count, MPI_BYTE, peer, data_tag, communicator_, &transfers.requests.emplace_back()));
    }
  }

  MPI_Comm communicator_;
  std::chrono::milliseconds deadline_;
  /// Null where the program owns MPI: its own calls could deadlock with the group's, and would look like work.
  std::shared_ptr<Heartbeat> heartbeat_;
  /// Why the ranks are out of step for good, or empty.
  std::string failure_;
};

[[noreturn]] void refuse_late_ranks(std::chrono::milliseconds deadline) {
  fail("mpi: not every rank called mpi::world within ", deadline.count(), " ms");
}

/// Initializing and finalizing wait for every rank, have no form that does not block, and belong on one thread. So
/// they have a thread of their own, and it is the wait for the first that has a deadline.
class Lifetime {
 public:
  /// Whether it falls to Plait to initialize MPI, or did.
  bool is_ours() {
    const std::scoped_lock lock(mutex_);
    return initialized_.valid() || (asked(MPI_Initialized) == 0 && std::getenv("PMIX_RANK") != nullptr);
  }

  void initialize(std::chrono::milliseconds deadline) {
    std::unique_lock lock(mutex_);
    if (!initialized_.valid()) start_thread();
    const std::shared_future<int> initialized = initialized_;
    lock.unlock();
    constexpr std::chrono::milliseconds longest = std::chrono::years(10);  // More would overflow the clock.
    if (initialized.wait_for(std::min(deadline, longest)) != std::future_status::ready) refuse_late_ranks(deadline);
    check(initialized.get());
    [[maybe_unused]] static const int registered = on_exit(at_exit, this);
  }

 private:
  void start_thread() {
    std::promise<int> initialized;
    const std::shared_future<int> code = initialized.get_future();
    const detail::ThreadStartScope scope;
    std::thread([this, done = std::move(initialized)]() mutable {
      int provided = 0;
      done.set_value(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided));
      exiting_.get_future().wait();
      MPI_Finalize();
      finalized_.set_value();
    }).detach();
    initialized_ = code;
  }

  /// A process that fails leaves without finalizing, and the launcher then ends the others. One that has finished
  /// waits for as long as the others work, since leaving would end them too.
  static void at_exit(int status, void* lifetime) {
    Lifetime& self = *static_cast<Lifetime*>(lifetime);
    if (status != 0 || getpid() != self.process_ || library().lost_a_rank || asked(MPI_Finalized) != 0) return;
    const std::scoped_lock lock(self.mutex_);
    self.exiting_.set_value();
    std::fflush(nullptr);
    self.finalized_.get_future().wait();
  }

  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::shared_future<int> initialized_;
  std::promise<void> exiting_, finalized_;
};

/// Initializes MPI if that is still to do and a launcher started this process. Says whether MPI is running.
bool start_mpi(std::chrono::milliseconds deadline) {
  if (auto& lifetime = detail::immortal<Lifetime>(); lifetime.is_ours()) lifetime.initialize(deadline);
  if (asked(MPI_Initialized) != 0) return true;
  // Each of these processes would otherwise train alone, and believe that it was the whole group.
  for (const char* name : {"SLURM_STEP_NUM_TASKS", "PMI_SIZE"}) {
    const char* count = std::getenv(name);
    if (count == nullptr || std::string_view(count) == "1") continue;
    fail("mpi: this is one of several processes (", name, " is ", count, "), but their launcher has no PMIx, so Open ",
         "MPI cannot connect them. Use Open MPI's mpirun, or srun --mpi=pmix");
  }
  return false;
}

std::shared_ptr<MpiTransport> connect(const Options& options) {
  if (const char* reason = obstacle()) fail("mpi: ", reason);
  share_the_machine();
  const bool has_heartbeat = detail::immortal<Lifetime>().is_ours() && asked(MPI_Query_thread) == MPI_THREAD_MULTIPLE;
  // On the heap, since MPI may still write it after a wait that was given up on.
  const auto own = std::make_shared<MPI_Comm>();
  MPI_Request request = MPI_REQUEST_NULL;
  std::unique_lock lock(library().mutex);
  MPI_Comm given = options.communicator ? MPI_Comm_f2c(*options.communicator) : MPI_COMM_WORLD;
  if (given == nullptr || given == MPI_COMM_NULL)
    fail("mpi: ", options.communicator.value_or(0), " is no communicator");
  check(MPI_Comm_idup(given, own.get(), &request));
  lock.unlock();
  const bool all_came =
      finish({&request, 1}, [&](Clock::time_point start) { return time_since(start) > options.deadline; });
  lock.lock();
  if (!all_came) {
    library().abandoned.push_back(own);
    refuse_late_ranks(options.deadline);
  }
  int rank = 0, size = 0;
  check(MPI_Comm_set_errhandler(*own, MPI_ERRORS_RETURN));
  check(MPI_Comm_rank(*own, &rank));
  check(MPI_Comm_size(*own, &size));
  return std::make_shared<MpiTransport>(*own, rank, size, options.deadline, has_heartbeat);
}

}  // namespace

Replicas world(std::vector<Device> devices, const Options& options) {
  if (options.deadline.count() <= 0)
    fail("mpi: the deadline must be positive, but is ", options.deadline.count(), " ms");
  if (start_mpi(options.deadline)) return {std::move(devices), connect(options)};
  if (options.communicator) fail("mpi: a communicator was given, but the program has not initialized MPI");
  return Replicas(std::move(devices));
}

}  // namespace plait::mpi
