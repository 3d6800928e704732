#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "expectations.h"
#include "own_process.h"
#include "scratch_folder.h"
#include "support.h"
#include "test_device.h"

namespace plait {
namespace {

TEST(Profiler, RecordsOnlyWhileItRuns) {
  const auto function =
      jit({.name = "curve", .recheck_captures = false}, [](const Tensor& x) { return tanh(x) * 1.375; });
  const Tensor x = ones({7});
  const Profile cold = record([&] { function(x); });
  EXPECT_EQ(total(cold, Activity::tracing, "curve").count, 1);
  EXPECT_EQ(total(cold, Activity::compilation, "a program for cpu:0").count, 1);
  EXPECT_EQ(total(cold, Activity::compilation, "generating a kernel").count, 1);

  function(x);
  Profiler outer;
  function(x);
  const Profile inner = record([&] { function(x); });
  const Profile both = outer.stop();
  EXPECT_EQ(inner.events.size(), 2);
  EXPECT_EQ(total(both, Activity::kernel).count, 2);
  EXPECT_FALSE(detail::is_profiling());
  EXPECT_REFUSED(outer.stop(), "stopped already");
  EXPECT_REFUSED(Profiler({.max_events = -1}), "max_events", "-1");

  const Profile::Row call = total(both, Activity::call);
  EXPECT_NEAR(call.own_seconds, call.seconds - total(both, Activity::kernel).seconds, 1e-12);
  EXPECT_GT(call.own_seconds, 0);
  EXPECT_LT(call.seconds, both.seconds);
}

TEST(Profiler, LeavesErrorsAsTheyAre) {
  const Tensor x = ones({2}), y = ones({3});
  const Profile profile = record([&] {
    EXPECT_REFUSED(jit("faulty", [&] { return (NameScope("lost"), x + y); })(), "[2]", "[3]");
    (void)exp(x);
  });
  EXPECT_TRUE(has(profile, Activity::tracing, "faulty"));
  EXPECT_EQ(profile.rows[profile.events.back().row].name.find("lost"), std::string::npos);
  EXPECT_FALSE(has(profile, Activity::op, "faulty"));
}

TEST(Profiler, KeepsTheLatestEventsAndAllTotals) {
  const auto run = [] {
    for (int i = 0; i < 5000; ++i) const NameScope scope(i < 4000 ? "early" : "late");
  };
  const Profile profile = record(run, {.max_events = 1000});
  EXPECT_EQ(profile.dropped, 4000);
  EXPECT_EQ(total(profile, Activity::scope, "early").count, 4000);
  ASSERT_EQ(profile.events.size(), 1000);
  EXPECT_EQ(profile.rows[profile.events.front().row].name, "late");
  EXPECT_TRUE(record(run, {.max_events = 0}).events.empty());
}

TEST(Profiler, BoundsTheNumberAndLengthOfNames) {
  const Profile profile = record([] {
    for (int i = 0; i < 70'000; ++i) const NameScope scope(i == 0 ? std::string(9000, 'x') : std::to_string(i));
  });
  EXPECT_EQ(profile.rows.size(), 65'537);
  EXPECT_EQ(total(profile, Activity::scope, "(further names)").count, 70'000 - 65'536);
  EXPECT_EQ(profile.rows[profile.events.front().row].name.size(), 512);
}

TEST(Profiler, WritesNamesAsText) {
  const std::string name = "a\"},{\\\n\x1b</script>\xc3\xa9";
  const ScratchFolder folder;
  const Profile recorded = record([&] {
    const NameScope outer(name);
    const NameScope inner("\xff");
  });
  recorded.write_trace(folder.path("trace.json"));
  const auto events = nlohmann::json::parse(folder.read("trace.json")).at("traceEvents");
  ASSERT_EQ(events.size(), 4);
  EXPECT_EQ(events[1].at("tid"), gettid());
  EXPECT_EQ(events[2].at("name"), name);
  EXPECT_EQ(events[3].at("name"), name + "/\xef\xbf\xbd");
  EXPECT_NEAR(events[2].at("ts").get<double>(), 1e-3 * static_cast<double>(recorded.events[0].start), 0.01);
  EXPECT_NEAR(events[2].at("dur").get<double>(), 1e-3 * static_cast<double>(recorded.events[0].duration), 1e-6);
  EXPECT_EQ(recorded.summary().find('\x1b'), std::string::npos);
  EXPECT_REFUSED(profile(folder.path("absent/trace.json"), [] { FAIL(); }), "absent/trace.json", "cannot write");

  const std::string earlier = folder.path("earlier.json");
  std::ofstream(earlier) << "an earlier trace";
  EXPECT_REFUSED(profile(earlier, [] { fail("the work failed"); }), "the work failed");
  EXPECT_EQ(std::filesystem::file_size(earlier), 16);
}

TEST(Profiler, RecordsPluginsAndTransfers) {
  const Device device = plugin_devices().front();
  const auto function = jit("far", [](const Tensor& x) { return matmul(x, x); });
  const Tensor x = ones({200, 200});
  const Profile profile = record([&] {
    const Tensor y = exp(function(x.to(device)));
    wait(y);
    host_data(y);
  });
  const std::string name = to_string(device);
  EXPECT_EQ(total(profile, Activity::transfer, "cpu:0 to " + name).amount, 160'000);
  EXPECT_EQ(total(profile, Activity::transfer, name + " to cpu:0").amount, 160'000);
  EXPECT_TRUE(has(profile, Activity::compilation, name));
  EXPECT_TRUE(has(profile, Activity::op, "exp f32[200, 200] on " + name));
  EXPECT_TRUE(has(profile, Activity::waiting, name));
  EXPECT_EQ(total(profile, Activity::device, "far").count, 1);
  EXPECT_EQ(total(profile, Activity::device, "exp").count, 1);
  EXPECT_EQ(profile.threads.rbegin()->second, name);
}

TEST(DISABLED_Child, ComputesAndForks) {
  (void)exp(ones({3}));
  const pid_t copy = fork();
  if (copy == 0) std::exit(detail::is_profiling() ? 1 : 0);
  int status = -1;
  waitpid(copy, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Profiler, FollowsTheEnvironment) {
  const ScratchFolder folder;
  const std::string printed = run_in_own_process("ComputesAndForks", "PLAIT_PROFILE=" + folder.path("%p.json"));
  EXPECT_NE(printed.find("exp f32[3]"), std::string::npos) << printed;
  const std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder.path()), {});
  ASSERT_EQ(files.size(), 1);
  const auto trace = nlohmann::json::parse(folder.read(files[0].filename()));
  EXPECT_EQ(trace.at("traceEvents").back().at("pid").dump(), files[0].stem());

  const std::string refused = run_in_own_process("ComputesAndForks", "PLAIT_PROFILE=" + folder.path("absent/trace"));
  EXPECT_NE(refused.find("PLAIT_PROFILE: profile"), std::string::npos) << refused;
}

}  // namespace
}  // namespace plait
