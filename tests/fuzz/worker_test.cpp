// Programs that no trace would make, on their way through a worker: its parser, its checks, the compiler and a run.
// Each is refused with an error, or runs within the limits. A crash or a hang is a fault in the checks.

#include <gtest/gtest.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "backends/remote/admission.h"
#include "backends/remote/holdings.h"
#include "draft.h"
#include "random_program.h"

namespace plait::fuzz {
namespace {

using ir::Op;

/// Changes a few of a program's types, ops, attributes and operands, and keeps each change that the shape rules allow.
class Mutator {
 public:
  explicit Mutator(std::uint64_t seed) : dice_(seed) {}

  ir::ProgramPtr mutated(const ir::Program& program, bool keeps_types) {
    ir::Builder builder;
    ir::Values renamed(program.value_count()), made;
    for (const ir::Value parameter : program.parameters()) {
      made.push_back(renamed[parameter] = builder.parameter(program.type(parameter)));
    }
    ir::Values novelties;
    for (const auto& [operation, operands, results] : program.instructions()) {
      ir::Values values = builder.add_all(operation, ir::look_up(renamed, operands));
      const ir::Values other = variation(builder, operation, ir::look_up(renamed, operands), made);
      for (std::size_t i = 0; i < other.size(); ++i) {
        if (i < values.size() && builder.type(other[i]) == builder.type(values[i])) {
          values[i] = other[i];
        } else if (dice_.percent(50)) {
          novelties.push_back(other[i]);
        }
        made.push_back(other[i]);
      }
      for (std::size_t i = 0; i < values.size(); ++i) made.push_back(renamed[results[i]] = values[i]);
    }
    ir::Values results = ir::look_up(renamed, program.results());
    if (!keeps_types) results.insert(results.end(), novelties.begin(), novelties.end());
    return builder.finish(results);
  }

  /// The text with some of it replaced by another part of it.
  std::string spliced(std::string text) {
    const auto word_from = [&](std::size_t start) { return std::min(text.find_first_of(" \n[", start), text.size()); };
    const std::size_t from = word_from(dice_.below(std::ssize(text))), to = word_from(dice_.below(std::ssize(text)));
    const std::size_t length = dice_.percent(20) ? dice_.below(200) : word_from(from + 1) - from;
    return text.replace(to, word_from(to + 1) - to, text.substr(from, length));
  }

  /// Bytes at random, so that indices and the choices of windows point anywhere.
  runtime::Ref<runtime::Buffer> noise(const Type& type) {
    const std::uint8_t mask = type.dtype == boolean ? 1 : dice_.one_of<std::uint8_t>({1, 255});
    return runtime::host_backend().create(type, Device(), [&](void* data) {
      for (auto& byte : std::span(static_cast<std::uint8_t*>(data), type.bytes())) byte = dice_.bits() & mask;
    });
  }

 private:
  /// The results of something like `original`, or none.
  ir::Values variation(ir::Builder& builder, const ir::Operation& original, const ir::Values& given,
                       const ir::Values& made) {
    const bool is_plain = original.attributes.empty() && original.regions.empty();
    for (int attempts = dice_.percent(is_plain ? 10 : 50) ? 8 : 0; attempts > 0; --attempts) {
      ir::Operation operation = original;
      ir::Values operands = given;
      try {
        for (int changes = dice_.one_of({1, 1, 2, 3}); changes > 0; --changes)
          change(builder, operation, operands, made);
        if (operation != original || operands != given) return builder.add_all(operation, operands);
      } catch (const Error&) {
        continue;
      }
    }
    return {};
  }

  void change(ir::Builder& builder, ir::Operation& operation, ir::Values& operands, const ir::Values& made) {
    const std::int64_t kind = dice_.below(12);
    if (kind == 0) {
      operation.op = dice_.percent(50) ? any_op() : static_cast<Op>(std::max(static_cast<int>(operation.op) - 1, 0));
    } else if (kind == 1 && !made.empty()) {
      operands.insert(operands.begin() + dice_.below(std::ssize(operands) + 1), pick(made));
      if (dice_.percent(70)) operands.erase(operands.begin() + dice_.below(std::ssize(operands)));
    } else if (kind <= 3 && !operands.empty()) {
      retype(builder, operands);
    } else if (kind == 4) {
      operation = operation.with(static_cast<ir::Attr>(dice_.below(std::ssize(ir::attribute_names))), number(1));
    } else if (kind == 5) {
      // Once more, in a function or a loop of its own.
      std::vector<Type> types;
      for (const ir::Value operand : operands) types.push_back(builder.type(operand));
      const ir::ProgramPtr body = mutated(*ir::program_of(operation, types), true);
      operation = dice_.percent(50) ? ir::call("f", body) : ir::scan(number(2), std::ssize(types), 0, false, body);
    } else if (kind == 6 && dice_.percent(30)) {
      operation = dice_.one_of({ir::all_reduce(Op::add), ir::all_gather(number(2)), ir::Operation(Op::replica_id)});
    } else if (kind <= 8 && !operation.regions.empty()) {
      ir::ProgramPtr& region = pick(operation.regions);
      region = mutated(*region, dice_.percent(90));
    } else if (!operation.attributes.empty()) {
      std::visit([&](auto& value) { change(value); }, pick(operation.attributes).second);
    }
  }

  /// Gives the operands another dtype, or another size wherever they had a certain one.
  void retype(ir::Builder& builder, ir::Values& operands) {
    const Type old = builder.type(pick(operands));
    const bool resizes = old.rank() > 0 && dice_.percent(60);
    const std::int64_t old_size = resizes ? old.shape[dice_.below(old.rank())] : 0, size = number(old_size);
    const DType dtype = dice_.dtype();
    for (ir::Value& operand : operands) {
      Type type = builder.type(operand);
      if (!resizes && type.dtype == old.dtype) operand = builder.add(ir::convert(dtype), {operand});
      if (!resizes || !type.shape.contains(old_size)) continue;
      const Dims none = Dims::filled(type.rank(), 0);
      std::ranges::replace(type.shape, old_size, size);
      Dims added = none;
      for (int i = 0; i < type.rank(); ++i) added[i] = type.shape[i] > old_size ? type.shape[i] : 0;
      operand = builder.add(ir::pad(none, added, none), {operand, builder.add(ir::constant(1, type.dtype))});
      operand = builder.add(ir::slice(none, type.shape, Dims::filled(type.rank(), 1)), {operand});
    }
  }

  void change(std::int64_t& value) { value = number(value); }
  void change(DType& value) { value = dice_.dtype(); }
  void change(Op& value) { value = dice_.one_of({Op::add, Op::mul, Op::max, Op::min, Op::select, any_op()}); }
  void change(std::string& value) { value = dice_.one_of({"", "softmax", "attention", "../a\n\"b"}); }
  void change(Dims& list) {
    if (list.empty() || dice_.percent(10)) {
      list.push_back(number(1));
    } else if (dice_.percent(10)) {
      list.truncate(list.size() - 1);
    } else {
      change(list[dice_.below(list.size())]);
    }
  }

  std::int64_t number(std::int64_t old) {
    const std::int64_t near = old % 1000 + dice_.between(-2, 2), power = std::int64_t{1} << dice_.below(63);
    return dice_.one_of<std::int64_t>({0, 1, -1, near, near, near, power, power - 1, INT_MAX, INT64_MAX, INT64_MIN});
  }
  Op any_op() { return static_cast<Op>(dice_.below(std::ssize(ir::op_table))); }
  template <class List>
  auto pick(List& list) -> decltype(list[0]) {
    return list[dice_.below(std::ssize(list))];
  }

  Dice dice_;
};

const remote::Limits limits{.memory = 100'000'000, .primitive_work = 3e7};

/// Runs a program on noise as a worker does: compiled for that many replicas, or with none as an eager op. Returns the
/// failure, or "".
std::string outcome(const ir::ProgramPtr& program, int replicas, Mutator& mutator) {
  remote::Budget memory("memory", limits.memory);
  remote::Holdings holdings(memory, [iterations = 0]() mutable {
    if (++iterations > 200) fail("out of time");
  });
  const std::size_t count = program->parameters().size();
  remote::CallRequest call{.function = count, .first_result = count + 1};
  remote::Layout layout;
  for (const Type& type : program->parameter_types()) {
    const std::size_t i = call.arguments.size();
    holdings.add_tensor(i, type, [&] { return mutator.noise(type); });
    call.arguments.push_back(i);
    if (replicas > 1 && i % 2 == 1) layout.varying.push_back(i);
    if (replicas > 0 && i < program->results().size() && program->type(program->results()[i]) == type) {
      layout.updates.insert(layout.updates.end(), {i, i});
      call.donated.push_back(i);
    } else if (program->hash() % 2 == 0) {
      layout.stable.push_back(i);
    }
  }
  const std::vector<Device> group = cpu_devices(std::max(replicas, 1));
  for (std::size_t i = count; i < count * group.size(); ++i) call.arguments.push_back(i % count);
  for (const Device device : group) layout.devices.push_back(device.index());
  call.results = program->results().size() * group.size();
  holdings.add_function(call.function, 0, [&] {
    const runtime::CompileOptions options = remote::checked_options(*program, layout, group);
    return remote::Function{program, options, replicas > 0 ? group[0].backend().compile(program, options) : nullptr};
  });
  holdings.run(call);
  const remote::FailurePtr failure = remote::Holdings::attempt([&] { holdings.report_failures(); });
  return failure ? failure->message : "";
}

/// Null if the worker refuses the text.
ir::ProgramPtr admitted(const std::string& text) try { return remote::admit(text, limits); } catch (const Error&) {
  return nullptr;
}

void expect_an_orderly_end(const ir::ProgramPtr& program, int replicas, Mutator& mutator) {
  if (std::getenv("PLAIT_FUZZ_PRINT") != nullptr) std::cerr << replicas << " replicas of " << to_string(*program);
  const std::string failure = outcome(program, replicas, mutator);
  // A group refuses collectives that its replicas might not all reach, or that count other replicas than it has.
  const bool is_about_group = replicas > 1 && failure.find("replica") != std::string::npos;
  EXPECT_TRUE(failure.empty() || failure.starts_with("out of ") || is_about_group ||
              failure.ends_with("both equal and unequal to itself"))
      << failure << "\nwith " << replicas << " replicas of " << to_string(*program);
}

/// Tries each new primitive as an eager op, and returns the program without those that are refused and their users.
ir::ProgramPtr admissible_part(const ir::Program& program, const ir::Program& original, Mutator& mutator) {
  ir::Builder builder;
  ir::Values renamed(program.value_count());
  for (const ir::Value parameter : program.parameters())
    renamed[parameter] = builder.parameter(program.type(parameter));
  std::vector<bool> is_dropped(program.value_count());
  for (const auto& [operation, operands, results] : program.instructions()) {
    const ir::ProgramPtr alone = admitted(to_string(*ir::program_of(operation, program.types(operands))));
    const auto is_like = [&](const ir::Instruction& old) {
      return old.operation == operation && original.types(old.operands) == program.types(operands);
    };
    if (alone && remote::is_primitive(*alone) && std::ranges::none_of(original.instructions(), is_like)) {
      expect_an_orderly_end(alone, 0, mutator);
    }
    const bool drops = !alone || std::ranges::any_of(operands, [&](ir::Value value) { return is_dropped[value]; });
    const ir::Values made = drops ? results : builder.add_all(operation, ir::look_up(renamed, operands));
    for (std::size_t i = 0; i < results.size(); ++i) {
      renamed[results[i]] = made[i];
      is_dropped[results[i]] = drops;
    }
  }
  ir::Values results = program.results();
  std::erase_if(results, [&](ir::Value value) { return is_dropped[value]; });
  return builder.finish(ir::look_up(renamed, results));
}

TEST(Mutants, RunWithinTheLimitsOrAreRefused) {
  int count = 0, changed = 0;
  for_each_program(25, [&](const RandomProgram& random) {
    Mutator mutator(random.program->hash());
    const ir::ProgramPtr mutant = admissible_part(*mutator.mutated(*random.program, false), *random.program, mutator);
    const ir::ProgramPtr parsed = remote::admit(to_string(*mutant), limits);
    ASSERT_TRUE(*parsed == *mutant);
    expect_an_orderly_end(parsed, mutant->hash() % 3 == 0 ? 2 : 1, mutator);
    ++count;
    changed += *mutant == *random.program ? 0 : 1;

    bool has_run = mutant->hash() % 4 != 0;  // Compiling is slow, and these differ little from the mutant.
    for (int attempt = 0; attempt < 20; ++attempt) {
      const ir::ProgramPtr damaged = admitted(mutator.spliced(to_string(*mutant)));
      if (!damaged || *damaged == *mutant) continue;
      EXPECT_TRUE(*remote::admit(to_string(*damaged), limits) == *damaged);
      if (!std::exchange(has_run, true)) expect_an_orderly_end(damaged, 1, mutator);
    }
  });
  EXPECT_GT(changed, count / 2);
}

}  // namespace
}  // namespace plait::fuzz
