// What each rank runs. mpi_test.cpp starts these under mpirun, a few at a time.

#include <gtest/gtest.h>
#include <mpi.h>
#include <plait/mpi/mpi.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <thread>

#include "base/threads.h"
#include "new_process.h"
#include "scaling/training.h"

namespace plait {
namespace {

using namespace std::chrono_literals;

int count_replicas(const Replicas& group) {
  return group.run([] { return all_sum(tensor(1)); })[0].item<int>();
}

TEST(Healthy, TrainAsOneProcessDoes) {
  const Replicas group = mpi::world();
  ASSERT_EQ(group.size(), 4);
  expect_one_devices_training(group);
  expect_one_devices_training(group, [&](const Training::Batch& batch) { return data::split(batch, group); });
}

TEST(Healthy, ReduceLargeAndOddValues) {
  const Replicas group = mpi::world(cpu_devices(2));
  const auto reduce = [](const Tensor& x) {
    const Tensor own = x + replica_id();
    return std::tuple(all_sum(own), all_max(where(replica_id() == 5, NAN, 1.0)), all_gather(replica_id() == 2),
                      all_sum(astype(where(replica_id() == 0, 256, 1), bf16)));
  };
  const Tensor x = arange(1'000'003);
  for (const auto& [total, largest, gathered, rounded_once] : group.run(reduce, x)) {
    EXPECT_TRUE(all(total == x * 8 + 28).item<bool>());
    EXPECT_TRUE(isnan(largest).item<bool>());
    EXPECT_TRUE(is_same(gathered, arange(8) == 2));
    EXPECT_EQ(rounded_once.item<float>(), 264);
  }
}

TEST(Healthy, GiveEachThreadAGroup) {
  const auto count_often = [](const Replicas& group) {
    for (int call = 0; call < 20; ++call) EXPECT_EQ(count_replicas(group), group.size());
  };
  auto other = std::async(std::launch::async, count_often, mpi::world(cpu_devices(2)));
  count_often(mpi::world());
  other.get();
}

TEST(Healthy, RefuseWhatDiffersAndGoOn) {
  const Replicas group = mpi::world();
  EXPECT_REFUSED(group.run([&](Tensor x) { return all_sum(x * (group.rank() / 3)); }, 1), "different programs");
  EXPECT_REFUSED(mpi::world(cpu_devices(1 + group.rank() % 2)), "equally many devices", "has 1", "has 2");
  EXPECT_EQ(count_replicas(group), 4);
}

TEST(Pjrt, TrainAsOneProcessDoes) {
  expect_one_devices_training(mpi::world(devices("xla_cpu:0,xla_cpu:1")));
  EXPECT_REFUSED(mpi::world(devices(mpi::world().rank() == 0 ? "cpu:0" : "xla_cpu:0")), "same platform", "of another");
}

TEST(Hosted, LeaveTheHostsMpiAlone) {
  MPI_Init(nullptr, nullptr);
  int rank = 0, received = -1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Request anything = MPI_REQUEST_NULL;
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &anything);
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &pair);

  const Replicas group = mpi::world();
  EXPECT_EQ(count_replicas(group), 3);
  EXPECT_EQ(count_replicas(mpi::world({Device()}, {.communicator = MPI_Comm_c2f(pair)})), rank < 2 ? 2 : 1);
  EXPECT_REFUSED(std::async(std::launch::async, count_replicas, group).get(), "main thread", "MPI_THREAD_MULTIPLE");
  EXPECT_EQ(count_replicas(group), 3);

  MPI_Send(&rank, 1, MPI_INT, (rank + 1) % 3, 0, MPI_COMM_WORLD);
  MPI_Wait(&anything, MPI_STATUS_IGNORE);
  EXPECT_EQ(received, (rank + 2) % 3);
  MPI_Finalize();
  EXPECT_REFUSED(count_replicas(group), "finalized");
}

TEST(Alone, RankZeroWorksPastTheDeadline) {
  count_replicas(mpi::world());
  const Replicas group = mpi::world({Device()}, {.deadline = 2s});
  if (group.rank() == 0) std::this_thread::sleep_for(4s);
  EXPECT_EQ(count_replicas(group), 3);
}

TEST(Alone, RankZeroOutlastsTheOthers) {
  if (mpi::world({Device()}, {.deadline = 3s}).rank() != 0) return;
  std::this_thread::sleep_for(5s);
  std::puts("rank 0 has finished");
}

void multiply() { EXPECT_EQ(max(matmul(ones({256, 256}), ones({256, 256}))).item<int>(), 256); }

TEST(Cores, AreUsedBeforeJoining) { multiply(); }

TEST(Cores, AreCountedAfterJoining) {
  EXPECT_EQ(count_replicas(mpi::world()), 1);
  multiply();
  const std::vector workers = threads_named("plait-pool");
  for (const auto& worker : workers) EXPECT_EQ(status("Cpus_allowed", worker), status("Cpus_allowed"));
  std::printf("a pool of %zu on %d cores\n", workers.size() + 1, detail::CoreSet::of_this_thread().count());
}

/// Rank 1 meets this fate between two calls. Rank 0 prints the errors of its next two, and fails.
void lose_a_rank(void (*fate)()) {
  // Starting and compiling may take a while on a busy machine, so they come before the short deadline.
  count_replicas(mpi::world());
  const Replicas group = mpi::world({Device()}, {.deadline = 1s});
  if (group.rank() == 1) fate();
  for (int call = 0; call < 2; ++call) {
    try {
      count_replicas(group);
    } catch (const Error& error) {
      std::puts(error.what());
    }
  }
  std::exit(3);
}

TEST(Lost, Stalls) {
  lose_a_rank([] { std::raise(SIGSTOP); });
}
TEST(Lost, Leaves) {
  lose_a_rank([] { std::exit(0); });
}
TEST(Lost, NeverJoins) {
  if (const char* rank = std::getenv("PMIX_RANK"); rank != nullptr && rank == std::string_view("1")) pause();
  try {
    mpi::world({Device()}, {.deadline = 1s});
  } catch (const Error& error) {
    std::puts(error.what());
    std::exit(3);
  }
}
TEST(Lost, WaitsInAnotherGroup) {
  count_replicas(mpi::world());
  const std::array groups = {mpi::world({Device()}, {.deadline = 1s}), mpi::world({Device()}, {.deadline = 1s})};
  EXPECT_REFUSED(count_replicas(groups.at(groups[0].rank())), "has not answered");
  std::exit(HasFailure() ? 1 : 3);
}
TEST(Lost, Dies) {
  lose_a_rank([] { std::raise(SIGKILL); });
}

}  // namespace
}  // namespace plait
