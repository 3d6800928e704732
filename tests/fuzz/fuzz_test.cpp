#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "base/lists.h"
#include "compiled.h"
#include "plait/ops/manipulation.h"
#include "plait/transforms/replicas.h"
#include "plait/transforms/vmap.h"

namespace plait::fuzz {
namespace {

TEST(Fuzz, CompiledResultsAreTheEagerOnes) {
  for_each_program(100, [](const RandomProgram& random) { Compiled(random).expect_eager_results(0, 3); });
}

TEST(Fuzz, EachReplicaGetsItsEagerResults) {
  for_each_program(30, [](const RandomProgram& random) {
    const PerReplica<Tensors> arguments{random.arguments(0), random.arguments(1), random.arguments(2)};
    const auto body = [&](const Tensors& each) { return detail::evaluate(*random.program, each); };
    const PerReplica<Tensors> results = Replicas(cpu_devices(3)).run(body, arguments);
    for (int replica = 0; replica < 3; ++replica) {
      EXPECT_EQ(random.difference(results[replica], random.eager_results(arguments[replica])), "") << replica;
    }
  });
}

TEST(Fuzz, CompiledUpdatesGiveTheEagerResultsOrChangeNothing) {
  for_each_program(
      100, [](const RandomProgram& random) { Compiled(random).expect_eager_results(0, 5); }, Kind::updates);
}

TEST(Fuzz, EachExampleGetsItsEagerUpdates) {
  const auto check = [](const RandomProgram& random) {
    std::vector<Tensors> arguments, expected;
    for (std::uint64_t seed = 0; seed < 6 && arguments.size() < 3; ++seed) {
      if (const auto outcome = random.eager_outcome(random.arguments(seed))) {
        arguments.push_back(random.arguments(seed));
        expected.push_back(*outcome);
      }
    }
    if (arguments.empty()) return;
    const auto stacked = [](const std::vector<Tensors>& lists) {
      Tensors stacks;
      for (std::size_t i = 0; i < lists[0].size(); ++i)
        stacks.push_back(stack(detail::each(lists, [&](const Tensors& list) { return list[i]; })));
      return stacks;
    };
    const auto all = jit(vmap([&](const Tensors& each) { return detail::evaluate(*random.program, each); }));
    EXPECT_EQ(random.difference(all(stacked(arguments)), stacked(expected)), "");
  };
  for_each_program(40, check, Kind::updates);
}

// A generator whose results were mostly constant or inexact would pass whatever the compiler did.
TEST(Fuzz, ProgramsAreVariedAndTelling) {
  std::set<ir::Op> seen;
  int results = 0, exact = 0, following_inputs = 0;
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    const RandomProgram random(seed);
    for (const ir::Instruction& instruction : random.program->instructions()) seen.insert(instruction.op());
    if (seed >= 40) continue;
    const Tensors first = random.eager_results(random.arguments(0)), second = random.eager_results(random.arguments(1));
    for (std::size_t i = 0; i < first.size(); ++i, ++results) {
      exact += random.tolerances[i] == 0 ? 1 : 0;
      following_inputs += mismatch(first[i], second[i], random.tolerances[i]).empty() ? 0 : 1;
    }
  }
  EXPECT_GT(exact, results * 3 / 4);
  EXPECT_GT(following_inputs, results * 3 / 4);
  for (std::size_t i = 0; i < std::size(ir::op_table); ++i) {
    const auto op = static_cast<ir::Op>(i);
    const bool is_left_out = ir::is_in<ir::Family::collective, ir::Family::fused>(op);
    EXPECT_TRUE(seen.contains(op) || is_left_out || op == ir::Op::map || op == ir::Op::print || op == ir::Op::callback)
        << to_string(op);
  }
}

TEST(Fuzz, ProgramsOfUpdatesFailWhileTheyAreLogged) {
  int logged = 0, failing = 0;
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    const RandomProgram random(seed, Kind::updates);
    if (!random.program->effects().checks || Compiled(random).plan().find("undo log") == std::string::npos) continue;
    ++logged;
    failing += random.eager_outcome(random.arguments(0)) ? 0 : 1;
  }
  EXPECT_GT(logged, 5);
  EXPECT_GT(failing, 1);
}

TEST(Fuzz, MismatchFindsWhatDiffers) {
  EXPECT_EQ(mismatch(tensor({1.0F, NAN, -0.0F}), tensor({1.25F, -NAN, 0.0F}), 0.25), "");
  EXPECT_NE(mismatch(tensor({1.0F, 2.0F}), tensor({1.0F, 2.5F}), 0.25), "");
  EXPECT_NE(mismatch(tensor(NAN), tensor(0.0F), 1), "");
  EXPECT_NE(mismatch(tensor((1LL << 60) + 1), tensor(1LL << 60)), "");
  EXPECT_NE(mismatch(tensor({1}), tensor(1)), "");
}

}  // namespace
}  // namespace plait::fuzz
