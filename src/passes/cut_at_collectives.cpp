#include <unordered_map>

#include "ir/effects.h"
#include "passes/collectives.h"
#include "passes/passes.h"
#include "plait/base/error.h"

namespace plait::passes {
namespace {

using ir::Instruction;
using ir::Value;
using ir::Values;

bool needs_host(const ir::Operation& operation) { return communicates(operation) || ir::effects_of(operation).on_host; }

/// Whether each stage that needs a value makes it again, which is cheaper than passing it on.
bool is_remade(const ir::Program& program, Value value) {
  return program.producer(value) != nullptr && family(program.producer(value)->op()) == ir::Family::source;
}

/// Some neighbouring instructions of a program, as a program of their own.
class Stage {
 public:
  Stage(const ir::Program& source, std::span<const Instruction> instructions) : source_(source) {
    for (const auto& [operation, operands, results] : instructions) {
      const Values made = builder_.add_all(operation, inside(operands));
      for (std::size_t i = 0; i < results.size(); ++i) renamed_[results[i]] = made[i];
    }
  }

  /// The `call` that gives these values of the source.
  ir::Operation finish(const Values& outputs) { return ir::call("stage", builder_.finish(inside(outputs))); }
  /// After `finish`, the values of the source that the call takes.
  const Values& inputs() const { return inputs_; }

 private:
  Values inside(Values values) {
    for (Value& value : values) {
      const auto [entry, is_new] = renamed_.try_emplace(value);
      if (is_new && is_remade(source_, value)) {
        entry->second = builder_.add(source_.producer(value)->operation);
      } else if (is_new) {
        entry->second = builder_.parameter(source_.type(value));
        inputs_.push_back(value);
      }
      value = entry->second;
    }
    return values;
  }

  const ir::Program& source_;
  ir::Builder builder_;
  std::unordered_map<Value, Value> renamed_;
  Values inputs_;
};

/// For each value, the position of the last instruction that needs it handed over. The results come after them all.
std::vector<std::size_t> last_uses(const ir::Program& program) {
  std::vector<std::size_t> last(program.value_count());
  const auto note = [&](const Values& values, std::size_t position, bool in_stage) {
    for (const Value value : values) {
      if (!in_stage || !is_remade(program, value)) last[value] = position;
    }
  };
  std::size_t position = 0;
  for (const Instruction& each : program.instructions()) note(each.operands, position++, !needs_host(each.operation));
  note(program.results(), position, true);
  return last;
}

}  // namespace

ir::ProgramPtr cut_at_collectives(const ir::Program& program) {
  const std::span instructions(program.instructions());
  const std::vector<std::size_t> last_use = last_uses(program);
  ir::Builder builder;
  Values renamed = copy_parameters(program, builder);
  const auto add = [&](const ir::Operation& operation, const Values& operands, const Values& results) {
    const Values made = builder.add_all(operation, ir::look_up(renamed, operands));
    for (std::size_t i = 0; i < results.size(); ++i) renamed[results[i]] = made[i];
    return made;
  };
  const auto add_stage = [&](std::span<const Instruction> run, const Values& outputs) {
    Stage stage(program, run);
    const ir::Operation call = stage.finish(outputs);
    return add(call, stage.inputs(), outputs);
  };

  std::size_t first = 0;
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    if (!needs_host(instructions[i].operation)) continue;
    const auto run = instructions.subspan(first, i - first);
    Values outputs;
    for (const Instruction& each : run) {
      for (const Value result : each.results) {
        if (last_use[result] >= i) outputs.push_back(result);
      }
    }
    if (!outputs.empty()) add_stage(run, outputs);

    ir::Operation operation = instructions[i].operation;
    if (operation.op == ir::Op::call) {
      fail(operation.name(), ": an op with a native kernel cannot hold a collective, a print or a callback here, ",
           "where the host has to do those; apply them outside the op");
    }
    add(operation, instructions[i].operands, instructions[i].results);
    first = i + 1;
  }
  return builder.finish(add_stage(instructions.subspan(first), program.results()));
}

}  // namespace plait::passes
