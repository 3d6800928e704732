#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "compiled.h"
#include "plait/transforms/replicas.h"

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
    EXPECT_TRUE(seen.contains(op) || family(op) == ir::Family::collective || op == ir::Op::map || op == ir::Op::print ||
                op == ir::Op::callback)
        << to_string(op);
  }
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
