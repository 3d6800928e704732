#include "random_program.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "draft.h"
#include "plait/ops/creation.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"

namespace plait::fuzz {
namespace {

using detail::text;
using ir::Attr;
using ir::Op;

Tensors part(const Tensors& all, std::int64_t first, std::int64_t last) {
  return {all.begin() + first, all.begin() + last};
}
Tensors tail(const Tensors& all, std::int64_t first) { return part(all, first, std::ssize(all)); }

Tensors interpret(const ir::Program& program, const Tensors& arguments);

Tensors interpret_while(const ir::Operation& loop, Tensors state) {
  const std::int64_t constants = loop.integer(Attr::constants);
  while (interpret(*loop.regions[0], state)[0].item<bool>()) {
    const Tensors next = interpret(*loop.regions[1], state);
    std::copy(next.begin(), next.end(), state.begin() + constants);
  }
  return tail(state, constants);
}

Tensors interpret_scan(const ir::Operation& scan, const Tensors& operands) {
  const std::int64_t count = scan.integer(Attr::count), constants = scan.integer(Attr::constants);
  const std::int64_t carries = scan.integer(Attr::carries);
  const std::vector<Type> types = scan.regions[0]->result_types();
  Tensors state = operands;
  std::vector<Tensors> rows(types.size(), Tensors(count));
  for (std::int64_t round = 0; round < count; ++round) {
    const std::int64_t row = scan.integer(Attr::reverse) != 0 ? count - 1 - round : round;
    for (std::size_t i = constants + carries; i < state.size(); ++i) state[i] = operands[i][row];
    const Tensors next = interpret(*scan.regions[0], state);
    std::copy_n(next.begin(), carries, state.begin() + constants);
    for (std::size_t i = carries; i < next.size(); ++i) rows[i][row] = next[i];
  }
  Tensors results = part(state, constants, constants + carries);
  for (std::size_t i = carries; i < types.size(); ++i) {
    results.push_back(count == 0 ? zeros(Shape{0} + types[i].shape, types[i].dtype) : stack(rows[i]));
  }
  return results;
}

Tensors interpret(const ir::Operation& operation, const Tensors& operands) {
  switch (operation.op) {
    case Op::call: return interpret(*operation.regions[0], operands);
    case Op::cond: return interpret(*operation.regions[operands[0].item<int>()], tail(operands, 1));
    case Op::while_loop: return interpret_while(operation, operands);
    case Op::scan: return interpret_scan(operation, operands);
    default: return detail::emit_all(operation, operands);
  }
}

Tensors interpret(const ir::Program& program, const Tensors& arguments) {
  Tensors values(program.value_count());
  const auto bind = [&](const ir::Values& names, const Tensors& tensors) {
    for (std::size_t i = 0; i < names.size(); ++i) values[names[i]] = tensors[i];
  };
  bind(program.parameters(), arguments);
  for (const ir::Instruction& instruction : program.instructions()) {
    bind(instruction.results, interpret(instruction.operation, ir::look_up(values, instruction.operands)));
  }
  return ir::look_up(values, program.results());
}

Tensor random_tensor(Dice& dice, const Type& type, bool non_finite) {
  const std::size_t width = size_of(type.dtype);
  const bool any_bits = is_integer(type.dtype) && dice.percent(50);
  std::vector<std::uint64_t> choices;
  for (int value = -4; value <= 4; ++value) {
    choices.insert(choices.end(), 8, Scalar(type.dtype == boolean ? value & 1 : value).to_bits(type.dtype));
  }
  if (non_finite && is_floating(type.dtype) && dice.percent(50)) {
    for (const float value : {NAN, INFINITY, -INFINITY, -0.0F}) choices.push_back(Scalar(value).to_bits(type.dtype));
  }
  return make_tensor(type, [&, size = type.bytes()](void* data) {
    for (std::size_t offset = 0; offset < size; offset += width) {
      const std::uint64_t bits = any_bits ? dice.bits() : choices[dice.bits() % choices.size()];
      std::memcpy(static_cast<char*>(data) + offset, &bits, width);
    }
  });
}

ir::ProgramPtr program_of_updates(Dice& dice) {
  Draft draft(dice, {.elements = dice.one_of({200, 3'000, 3'000, 40'000})});
  Nodes state{draft.parameter({i32, {}}, {})};
  Type type;
  for (std::int64_t count = dice.between(1, 3); count > 0; --count) {
    if (type.rank() == 0 || dice.percent(50)) type = {dice.dtype(), {}};
    while (type.rank() == 0 || type.size() == 0) type.shape = dice.shape(draft.style.elements);
    state.push_back(draft.parameter(type, {tame_bound}));
  }
  return draft.finish(random_updates(draft, state));
}

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : std::stoull(value);
}

}  // namespace

RandomProgram::RandomProgram(std::uint64_t seed, Kind kind) {
  Dice dice(seed);
  if (kind == Kind::updates) {
    program = program_of_updates(dice);
    variables = dice.percent(75) ? program->parameters().size() : 1;
    tolerances.resize(program->results().size());
    return;
  }
  const Style style{.elements = dice.one_of({20, 200, 200, 200, 3'000, 3'000, 3'000, 40'000, 200'000}),
                    .non_finite = dice.percent(15)};
  Draft draft(dice, style);

  Nodes states;
  Type type{dice.dtype(), dice.shape(style.elements)};
  for (int count = dice.one_of({0, 0, 1, 2, 3}); count > 0; --count) {
    states.push_back(draft.parameter(type, {tame_bound}));
    if (dice.percent(40)) type = {dice.dtype(), dice.shape(style.elements)};
  }
  draft.parameter(type, {tame_bound});
  for (std::int64_t steps = dice.between(1, dice.percent(20) ? 60 : 16); steps > 0; --steps) take_step(draft);

  Nodes results;
  for (const Node& state : states) results.push_back(successor(draft, state));
  for (const Node& node : draft.unused()) results.push_back(node);
  // This one may be a parameter, a result already, or something that others are computed from.
  if (results.empty() || dice.percent(50)) results.push_back(draft.pick());

  for (const Node& result : results) tolerances.push_back(result.range.error);
  program = draft.finish(results);
  variables = states.size();
  non_finite = style.non_finite;
}

Tensors RandomProgram::arguments(std::uint64_t seed) const {
  Dice dice(seed);
  Tensors tensors;
  for (const Type& type : program->parameter_types()) tensors.push_back(random_tensor(dice, type, non_finite));
  return tensors;
}

Tensors RandomProgram::eager_results(const Tensors& arguments) const { return interpret(*program, arguments); }

std::optional<Tensors> RandomProgram::eager_outcome(const Tensors& arguments) const try {
  return eager_results(arguments);
} catch (const Error& error) {
  if (std::string_view(error.what()).find("unlucky") == std::string_view::npos) throw;
  return std::nullopt;
}

std::string RandomProgram::difference(const Tensors& actual, const Tensors& expected) const {
  if (actual.size() != expected.size()) return text(actual.size(), " results, not ", expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const std::string found = mismatch(actual[i], expected[i], tolerances[i]);
    if (!found.empty()) return text("result ", i, ": ", found);
  }
  return "";
}

std::string mismatch(const Tensor& actual, const Tensor& expected, double tolerance) {
  const Type type = expected.type();
  if (actual.type() != type) return text(actual.type(), ", not ", type);
  if (type.size() == 0) return "";
  const auto first = host_data(actual), second = host_data(expected);
  if (std::memcmp(first.get(), second.get(), type.bytes()) == 0) return "";

  const std::size_t width = size_of(type.dtype);
  for (std::int64_t i = 0, size = type.size(); i < size; ++i) {
    std::uint64_t a = 0, b = 0;
    std::memcpy(&a, static_cast<const char*>(first.get()) + i * width, width);
    std::memcpy(&b, static_cast<const char*>(second.get()) + i * width, width);
    if (a == b) continue;
    const Scalar got = Scalar::from_bits(a, type.dtype), wanted = Scalar::from_bits(b, type.dtype);
    const auto x = got.as<double>(), y = wanted.as<double>();
    if (is_floating(type.dtype) && (std::abs(x - y) <= tolerance || (std::isnan(x) && std::isnan(y)))) continue;
    return text("element ", i, " of ", type, " is ", got, ", not ", wanted, " within ", tolerance);
  }
  return "";
}

void for_each_program(std::uint64_t count, const std::function<void(const RandomProgram&)>& check, Kind kind) {
  const std::uint64_t first = setting("PLAIT_FUZZ_SEED", 0), end = first + setting("PLAIT_FUZZ_COUNT", count);
  for (std::uint64_t seed = first; seed < end && !testing::Test::HasFailure(); ++seed) {
    std::cout << "seed " << seed << '\r' << std::flush;  // What a crash leaves to go on.
    const RandomProgram random(seed, kind);
    const std::string description = text("PLAIT_FUZZ_SEED=", seed, " gives this program:\n", *random.program);
    if (end == first + 1) std::cout << description << std::flush;
    EXPECT_NO_THROW(check(random));
    if (end > first + 1 && testing::Test::HasFailure()) std::cout << description;
  }
}

}  // namespace plait::fuzz
