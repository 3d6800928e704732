// Memory that Plait keeps for reuse is the host's again when it is idle, asked for or needed.

#include <gtest/gtest.h>
#include <plait/plait.h>
#include <plait/runtime/memory.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "expectations.h"
#include "new_process.h"

namespace plait {
namespace {

int megabytes(const std::string& measure) { return std::stoi(status(measure)) / 1024; }

void use(std::int64_t size_in_megabytes) { EXPECT_EQ((zeros({size_in_megabytes << 20}, u8) + 1)[-1].item<int>(), 1); }

/// The resident megabytes once threads and kernels exist.
int warm_up() {
  use(8);
  release_idle_memory();
  return megabytes("VmRSS");
}

/// Whether the process gets as small as that, in a time that only a fault would take.
bool shrinks_to(int resident, const std::function<void()>& meanwhile = [] {}) {
  for (int look = 0; look < 600 && megabytes("VmRSS") > resident; ++look) {
    meanwhile();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return megabytes("VmRSS") <= resident;
}

void leave_address_space(std::uint64_t spare_megabytes) {
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  limit.rlim_cur = (megabytes("VmSize") + spare_megabytes) << 20;
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

class IdleMemory : public testing::Test {
  void SetUp() override {
    if (!freed_memory_is_reused) GTEST_SKIP() << "AddressSanitizer keeps memory of its own";
  }
};

TEST_F(IdleMemory, GoesBackOnRequest) {
  in_new_process([] {
    const int idle = warm_up();
    const Tensor kept = arange(1 << 20) + 1;
    for (const int size : {32, 64, 128}) use(size);
    release_idle_memory();
    EXPECT_LE(megabytes("VmRSS"), idle + 20);
    EXPECT_EQ(kept[-1].item<int>(), 1 << 20);
  });
}

TEST_F(IdleMemory, GoesBackByItselfAndLeavesNoThread) {
  in_new_process([] {
    const int idle = warm_up();
    for (const int size : {32, 64, 128}) use(size);
    EXPECT_TRUE(shrinks_to(idle + 20));
    for (int look = 0; look < 600 && !threads_named("plait-memory").empty(); ++look) usleep(100'000);
    EXPECT_TRUE(threads_named("plait-memory").empty());
  });
}

TEST_F(IdleMemory, GoesBackWhileSmallerWorkGoesOn) {
  in_new_process([] {
    const int idle = warm_up();
    use(128);
    EXPECT_TRUE(shrinks_to(idle + 20, [] { use(1); }));
  });
}

TEST_F(IdleMemory, OfManySmallTensorsGoesBack) {
  in_new_process([] {
    const int idle = warm_up();
    std::vector<Tensor> many;
    while (many.size() < 3000) many.push_back(zeros({64 << 10}, u8) + 1);
    many.erase(many.begin(), many.end() - 1);  // The last keeps the heap from shrinking at its end.
    EXPECT_TRUE(shrinks_to(idle + 20));
  });
}

TEST_F(IdleMemory, GoesBackInAForkedChild) {
  in_new_process([] {
    const int idle = warm_up();
    use(16);
    const pid_t child = fork();
    if (child == 0) {
      use(128);
      _exit(shrinks_to(idle + 20) ? 0 : 1);
    }
    int outcome = -1;
    waitpid(child, &outcome, 0);
    EXPECT_EQ(outcome, 0);
  });
}

TEST_F(IdleMemory, IsFreedBeforeAnAllocationFails) {
  in_new_process([] {
    const auto untouched = [](std::int64_t bytes) { return make_tensor({u8, {bytes}}, [](void*) {}); };
    warm_up();
    std::vector<Tensor> many;
    many.reserve(50'000);
    for (const std::int64_t bytes : {4'000, 64'000, 150'000'000}) {
      leave_address_space(10'000);
      (void)untouched(400 << 20);
      leave_address_space(10);
      while (std::ssize(many) * bytes < 150'000'000) many.push_back(untouched(bytes));
      many.clear();
    }
    EXPECT_REFUSED(untouched(2000 << 20), "out of memory");
    use(1);
  });
}

TEST_F(IdleMemory, LeavesALimitedAddressSpaceToTheHost) {
  in_new_process([] {
    warm_up();
    leave_address_space(400);
    for (const int size : {64, 100, 128, 150, 64, 100, 128, 150}) use(size);
    EXPECT_EQ(std::vector<char>(300 << 20, 1).back(), 1);
  });
}

}  // namespace
}  // namespace plait
