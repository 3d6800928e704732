// Deadlines, cancelling, and the loss of either side.

#include "backends/remote/client.h"
#include "support.h"
#include "together.h"

namespace plait::remote {
namespace {

TEST(RemoteFailures, ADeadlineEndsAnEndlessLoop) {
  const Worker worker = local_worker();
  const Device there = connect(worker.address(), {.deadline = 1s}).front();
  EXPECT_REFUSED((loop_forever(tensor(0.0).to(there)) + 1).item<float>(), worker.address(), "stopped at its deadline");
  EXPECT_TRUE(computes(there));
}

TEST(RemoteFailures, ADeadlineEndsALongProgramWithNoLoop) {
  const Worker worker = local_worker({.deadline = 50ms});
  const auto powers = jit([](Tensor x) {
    for (int i = 0; i < 100; ++i) x = matmul(x, x);
    return sum(x);
  });
  const Tensor x = zeros({2048, 2048}).to(connect(worker.address(), {}).front());
  EXPECT_REFUSED(powers(x).item<float>(), "stopped at its deadline");
}

TEST(RemoteFailures, CallsArePipelinedAndCanBeCancelled) {
  const Worker worker = local_worker();
  const Device there = connect(worker.address(), {}).front();
  const Variable count(tensor(0.0).to(there));
  const auto step = jit([&] { count.assign(count.value() + 1); });
  step();

  const Tensor endless = loop_forever(count.value());
  for (int call = 0; call < 1000; ++call) step();
  // More than the worker will take in, so the word to cancel has to overtake it.
  const Tensor large = zeros({10'000'000}).to(there);
  std::jthread canceller([&] {
    std::this_thread::sleep_for(50ms);
    cancel(there);
  });
  EXPECT_REFUSED(endless.item<float>(), worker.address(), "cancelled");
  canceller.join();
  EXPECT_EQ(count.value().item<float>(), 1);
  step();
  EXPECT_EQ(count.value().item<float>(), 2);
  EXPECT_EQ(sum(large).item<float>(), 0);
  EXPECT_NO_THROW(wait(there));
}

TEST(RemoteFailures, CancellingSpoilsNoKeptCopy) {
  const Worker worker({.listen = "127.0.0.1:0", .devices = devices("xla_cpu:0,xla_cpu:1")});
  const std::vector<Device> there = connect(worker.address(), {});
  const Variable weight(tensor(2.0).to(there[0]));
  const auto scale = jit([](Tensor x, const Variable& by) { return x * by.value(); });
  const Tensor x = tensor(3.0).to(there[1]);
  EXPECT_EQ(scale(x, weight).item<float>(), 6);
  for (int round = 0; round < 3; ++round) {
    weight.assign(tensor(1.0 * round).to(there[0]));
    (void)zeros({4'000'000}).to(there[0]);  // The word to cancel overtakes this.
    scale(x, weight);
    cancel(there[0]);
    EXPECT_EQ(scale(x, weight).item<float>(), 3 * round);
  }
}

TEST(RemoteFailures, AFailedCallIsReportedAndChangesNoVariable) {
  const Worker worker = local_worker({.deadline = 200ms});
  const Device there = connect(worker.address(), {}).front();
  const Variable count(tensor(0.0).to(there)), last(tensor(0.0).to(there));
  const auto step = jit([&](Tensor start) {
    count.assign(count.value() + 1);
    last.assign(loop_forever(start));
  });
  for (const double start : {-1, 1, -2}) step(start);
  EXPECT_REFUSED(count.value().item<float>(), "deadline of 0.2 s");
  EXPECT_EQ(count.value().item<float>(), 1);
  EXPECT_EQ(last.value().item<float>(), -1);

  loop_forever(count.value());
  EXPECT_REFUSED(wait(there), worker.address(), "deadline");
  EXPECT_NO_THROW(wait(there));
}

TEST(RemoteFailures, AKilledWorkerIsNamedToEveryCallerAndCanBeReplaced) {
  WorkerProcess worker(program_path("plait"));
  const std::string address = worker.address();
  const Device old = connect(address, {}).front();
  const auto twice = jit([](Tensor x) { return x * 2; });
  const Tensor kept = twice(tensor(1.0).to(old));
  const Tensor endless = loop_forever(kept);
  together(9, [&](int thread) {
    if (thread > 0) {
      EXPECT_REFUSED(endless.item<float>(), address, "cannot be reached");
    } else {
      std::this_thread::sleep_for(50ms);
      worker.end(SIGKILL);
    }
  });

  const WorkerProcess restarted(program_path("plait"), {}, {}, address.substr(address.rfind('/') + 1));
  const Device fresh = connect(address, {}).front();
  EXPECT_NE(fresh, old);
  EXPECT_EQ(twice(tensor(4.0).to(fresh)).item<float>(), 8);
  EXPECT_REFUSED(twice(kept), address, "connect again");
  EXPECT_REFUSED(tensor(1.0).to(fresh) + kept, address, "connect again");
}

TEST(RemoteFailures, AStoppedWorkerIsNamedToEveryCallerInTime) {
  const WorkerProcess worker(program_path("plait"));
  const Tensor by_pings = tensor(1).to(connect(worker.address(), {.stall_timeout = 2s}).front());
  const Tensor by_deadline = tensor(1).to(connect(worker.address(), {.deadline = 500ms}).front());
  worker.stop();
  const auto start = std::chrono::steady_clock::now();
  together(9, [&](int thread) {
    if (thread == 0) {
      EXPECT_REFUSED(connect(worker.address(), {.stall_timeout = 500ms}), worker.address(), "deadline");
    } else if (thread % 2 == 0) {
      EXPECT_REFUSED(by_pings.item<int>(), worker.address(), "cannot be reached");
    } else {
      EXPECT_REFUSED(by_deadline + zeros({10'000'000}, i32), worker.address(), "deadline");
    }
  });
  EXPECT_LT(std::chrono::steady_clock::now() - start, 8s);
}

TEST(RemoteFailures, AWorkerMayPauseForMostOfTheStallTimeout) {
  const WorkerProcess worker(program_path("plait"));
  const Device there = connect(worker.address(), {.stall_timeout = 5s}).front();
  std::this_thread::sleep_for(2200ms);  // The pause begins shortly before a ping.
  worker.stop();
  const Tensor sent = ones({1'000'000}).to(there);
  std::jthread resumer([&] {
    std::this_thread::sleep_for(3500ms);
    kill(worker.id(), SIGCONT);
  });
  EXPECT_EQ(sum(sent).item<float>(), 1'000'000);
}

TEST(RemoteFailures, AFailedTensorThatIsDroppedDuringAQuestionIsForgotten) {
  const Worker worker = local_worker();
  const Device there = connect(worker.address(), {.deadline = 1s}).front();
  Connection& connection = static_cast<Client&>(there.backend()).connection();
  const Tensor start = tensor(0.0).to(there);
  Tensor dropped = loop_forever(start);
  const Id id = connection.new_ids(0) - 1;
  const Tensor kept = dropped + start;
  std::jthread dropper([&] {
    std::this_thread::sleep_for(200ms);
    dropped = Tensor();
  });
  EXPECT_REFUSED(wait(there), "deadline");
  dropper.join();
  EXPECT_FALSE(connection.has_failed(id));
  EXPECT_TRUE(connection.has_failed(connection.new_ids(0) - 1));
}

TEST(RemoteFailures, AForkedChildMayDestroyItsParentsWorker) {
  std::optional<Worker> worker(std::in_place, WorkerOptions{.listen = "127.0.0.1:0"});
  const Device there = connect(worker->address(), {}).front();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // Turns a hang into a failure.
    worker.reset();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(computes(there));
}

TEST(RemoteFailures, AWorkerEndsCleanlyWhileItComputes) {
  WorkerProcess worker(program_path("plait"));
  const Tensor endless = loop_forever(tensor(0.0).to(connect(worker.address(), {}).front()));
  EXPECT_EQ(worker.end(SIGTERM), 0);
  EXPECT_REFUSED(endless.item<float>(), worker.address());
}

TEST(RemoteFailures, AClientThatLeavesIsForgotten) {
  const Worker worker = local_worker();
  const Device observer = connect(worker.address(), {}).front();
  const Device leaver = connect(worker.address(), {.deadline = 1h}).front();
  const Tensor held = zeros({1'000'000}).to(leaver);
  EXPECT_GT(usage(leaver).bytes_of_all_clients, 4'000'000);
  loop_forever(held[0]);
  disconnect(leaver);
  EXPECT_TRUE(soon([&] { return usage(observer).bytes_of_all_clients == 0; }));
  EXPECT_REFUSED(held + 1, worker.address(), "disconnect");
}

TEST(RemoteFailures, AClientThatDiesIsForgotten) {
  const Worker worker = local_worker();
  const Device observer = connect(worker.address(), {}).front();
  // A worker that is given remote devices is a client, and one that holds what its own client uploads.
  WorkerProcess client(program_path("plait"), {"--devices", worker.address()});
  const Tensor held = zeros({1'000'000}).to(connect(client.address(), {}).front());
  loop_forever(held[0]);
  EXPECT_GT(usage(observer).bytes_of_all_clients, 4'000'000);
  client.end(SIGKILL);
  EXPECT_TRUE(soon([&] { return usage(observer).bytes_of_all_clients == 0; }));
}

TEST(RemoteFailures, AForkedChildThrowsAndLeavesTheConnectionAlone) {
  const WorkerProcess worker(program_path("plait"));
  const Device there = connect(worker.address(), {}).front();
  Tensor held = ones({1'000'000}).to(there);
  wait(there);
  const pid_t child = fork();
  if (child == 0) {
    const bool throws = is_refused([&] { std::ignore = held.to(Device()); }, {worker.address(), "forked"});
    held = Tensor();
    _exit(throws ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(sum(held).item<float>(), 1'000'000);
}

TEST(RemoteFailures, DroppedTensorsAreFreedWithoutAnotherCall) {
  const Worker worker = local_worker();
  const Device observer = connect(worker.address(), {}).front();
  const Device there = connect(worker.address(), {.deadline = 1h}).front();
  Tensor held = zeros({1'000'000}).to(there);
  EXPECT_EQ(usage(there).tensors, 1);
  held = Tensor();
  EXPECT_TRUE(soon([&] { return usage(observer).bytes_of_all_clients == 0; }));
}

}  // namespace
}  // namespace plait::remote
