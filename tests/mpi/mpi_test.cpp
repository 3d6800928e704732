#include <gtest/gtest.h>
#include <plait/mpi/mpi.h>
#include <sys/wait.h>

#include <cstdlib>

#include "expectations.h"
#include "paths.h"
#include "scratch_folder.h"

namespace plait {
namespace {

class Mpi : public testing::Test {
 protected:
  /// Runs some tests of ranks/ranks.cpp on real ranks, and returns mpirun's exit status.
  int launch(int ranks, const std::string& tests, const std::string& launcher = MPIRUN) {
    const std::string command =
        detail::text(launcher, " -n ", ranks, " '", program_path("mpi_ranks").string(),
                     "' --gtest_color=no --gtest_filter='", tests, "' > '", folder.path("output"), "' 2>&1");
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): as a user runs it.
    output = folder.read("output");
    return WEXITSTATUS(status);
  }

  testing::AssertionResult printed(std::string_view text) const {
    return testing::AssertionResult(output.find(text) != std::string::npos) << output;
  }

  ScratchFolder folder;
  std::string output;
};

TEST_F(Mpi, FourRanksFormOneGroup) {
  EXPECT_EQ(launch(4, "Healthy.*"), 0) << output;
  EXPECT_TRUE(printed("OK ] Healthy.TrainAsOneProcessDoes"));
}

TEST_F(Mpi, ConnectsPjrtDevicesThroughHostMemory) {
  EXPECT_EQ(launch(2, "Pjrt.*"), 0) << output;
  EXPECT_TRUE(printed("OK ] Pjrt."));
}

TEST_F(Mpi, CoexistsWithAHostThatUsesMpi) {
  EXPECT_EQ(launch(3, "Hosted.*"), 0) << output;
  EXPECT_TRUE(printed("OK ] Hosted."));
}

TEST_F(Mpi, NamesARankThatStallsOrLeaves) {
  for (const std::string fate : {"Lost.Stalls", "Lost.Leaves"}) {
    EXPECT_EQ(launch(2, fate), 3) << output;
    EXPECT_TRUE(printed("rank 1 has not answered rank 0 for 1000 ms"));
    EXPECT_TRUE(printed("(in an earlier call)"));
  }
}

TEST_F(Mpi, ARankThatNeverJoinsOrDeadlocksEndsTheJob) {
  EXPECT_EQ(launch(2, "Lost.NeverJoins"), 3) << output;
  EXPECT_TRUE(printed("not every rank called mpi::world within 1000 ms"));
  EXPECT_EQ(launch(2, "Lost.WaitsInAnotherGroup"), 3) << output;
}

TEST_F(Mpi, ARankMayWorkAloneForAnyTime) {
  EXPECT_EQ(launch(3, "Alone.RankZeroWorksPastTheDeadline"), 0) << output;
  EXPECT_TRUE(printed("still waiting for rank 0"));
  EXPECT_EQ(launch(2, "Alone.RankZeroOutlastsTheOthers"), 0) << output;
  EXPECT_TRUE(printed("rank 0 has finished"));
}

TEST_F(Mpi, RanksShareTheMachineUnlessTheUserChoseABinding) {
  const auto launch_one = [&](const std::string& tests, const std::string& binding) {
    EXPECT_EQ(launch(1, tests, "env -u PLAIT_THREADS " PLAIN_MPIRUN " " + binding), 0) << output;
    return output.substr(output.find("a pool of"), output.find(" cores\n") - output.find("a pool of"));
  };
  const std::string unbound = launch_one("Cores.*", "--bind-to none");
  EXPECT_EQ(launch_one("Cores.*", ""), unbound);
  EXPECT_EQ(launch_one("Cores.AreCounted*", ""), unbound);
  for (const char* binding : {"--bind-to hwthread", "--map-by slot:PE=1"}) {
    EXPECT_EQ(launch_one("Cores.*", detail::text("--use-hwthread-cpus ", binding)), "a pool of 1 on 1");
  }
}

TEST_F(Mpi, ARankThatDiesEndsTheJob) {
  EXPECT_NE(launch(2, "Lost.Dies"), 0);
  EXPECT_TRUE(printed("rank 1"));
}

TEST_F(Mpi, WithoutALauncherTheGroupIsThisProcess) {
  const Replicas group = mpi::world(cpu_devices(2));
  EXPECT_EQ(group.size(), 2);
  EXPECT_EQ(group.rank_count(), 1);
  EXPECT_REFUSED(mpi::world({Device()}, {.communicator = 0}), "has not initialized MPI");
  EXPECT_REFUSED(mpi::world({Device()}, {.deadline = {}}), "must be positive");
}

TEST_F(Mpi, RefusesProcessesThatItCannotConnect) {
  setenv("SLURM_STEP_NUM_TASKS", "4", 1);
  EXPECT_REFUSED(mpi::world(), "one of several processes", "srun --mpi=pmix");
  unsetenv("SLURM_STEP_NUM_TASKS");
}

}  // namespace
}  // namespace plait
