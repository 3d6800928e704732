#include "compiled.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "plait/ops/elementwise.h"

namespace plait::fuzz {
namespace {

Tensors values_of(const std::vector<Variable>& variables, const Tensors& after) {
  Tensors values;
  for (const Variable& variable : variables) values.push_back(variable.value());
  values.insert(values.end(), after.begin(), after.end());
  return values;
}

}  // namespace

Tensors Compiled::Body::operator()(const std::vector<Variable>& variables, const Tensors& inputs) const {
  const Tensors results = detail::evaluate(*random.program, values_of(variables, inputs));
  for (std::size_t i = 0; i < variables.size(); ++i) variables[i].assign(results[i]);
  return {results.begin() + std::ssize(variables), results.end()};
}

std::string Compiled::plan() const {
  const Tensors all = random_.arguments(0);
  const auto split = all.begin() + static_cast<std::ptrdiff_t>(random_.variables);
  return call_.optimized_program(std::vector<Variable>(all.begin(), split), Tensors(split, all.end()));
}

void Compiled::expect_eager_results(std::uint64_t seed, int calls) const {
  // The two sides share no buffer, so that the variables' may be overwritten and a stray write shows.
  Tensors eager = random_.arguments(seed), inputs = random_.arguments(seed);
  const std::vector<Variable> variables(inputs.begin(), inputs.begin() + random_.variables);
  inputs.erase(inputs.begin(), inputs.begin() + random_.variables);

  for (int call = 0; call < calls; ++call) {
    SCOPED_TRACE(detail::text("call ", call, " on the arguments of seed ", seed));
    const std::optional<Tensors> outcome = random_.eager_outcome(eager);
    // Every other call finds a reader holding the variables' old values.
    const Tensors held = values_of(call % 2 == 1 ? variables : std::vector<Variable>(), inputs);
    if (!outcome) {
      EXPECT_THROW(call_(variables, inputs), Error);
      for (std::size_t i = 0; i < variables.size(); ++i) {
        ASSERT_EQ(mismatch(variables[i].value(), eager[i]), "") << "a call that failed changed variable " << i << "\n"
                                                                << call_.optimized_program(variables, inputs);
      }
      // With another digest, the next call may pass.
      variables[0].assign(eager[0] = eager[0] + 1);
      continue;
    }
    const Tensors& expected = *outcome;
    const Tensors outputs = call_(variables, inputs);
    ASSERT_EQ(random_.difference(values_of(variables, outputs), expected), "")
        << call_.optimized_program(variables, inputs);
    for (std::size_t i = 1; i <= held.size(); ++i) {
      ASSERT_EQ(mismatch(held[held.size() - i], eager[eager.size() - i]), "") << "the call changed a tensor";
    }
    std::copy_n(expected.begin(), variables.size(), eager.begin());
  }
}

}  // namespace plait::fuzz
