#include "runtime/stages.h"

#include <algorithm>
#include <atomic>

#include "base/lists.h"
#include "ir/control.h"
#include "passes/collectives.h"
#include "passes/passes.h"
#include "passes/vectorize.h"
#include "plait/runtime/profiler.h"
#include "runtime/transport.h"

namespace plait::runtime {
namespace {

using detail::each;
using detail::join;
using detail::Mask;
using ir::Attr;
using ir::Op;

/// A buffer, with no reference if it is an argument: one more would keep it from being updated in place.
struct Held {
  Buffer* buffer = nullptr;
  Ref<Buffer> reference;
};
Held held(Ref<Buffer> buffer) { return {buffer.get(), std::move(buffer)}; }

/// A value on each replica of this process. One that is the same on all of them may be anywhere.
using Spread = std::vector<Held>;
using Spreads = std::vector<Spread>;

/// Neighbouring replicas that one back end runs together.
struct Part {
  std::size_t first;
  std::vector<Device> devices;
};

/// The replicas of this process.
struct LocalReplicas {
  explicit LocalReplicas(const CompileOptions& options)
      : devices(options.devices), size(devices.size()), transport(options.transport), precision(options.precision) {
    for (std::size_t i = 0; i < size; ++i) {
      if (i == 0 || &options.devices[i].backend() != &options.devices[i - 1].backend()) parts.push_back({i, {}});
      parts.back().devices.push_back(options.devices[i]);
    }
  }

  std::size_t first_id() const { return transport ? size * transport->rank() : 0; }
  std::int64_t total() const { return static_cast<std::int64_t>(transport ? size * transport->size() : size); }

  std::vector<Device> devices;
  std::size_t size;
  std::shared_ptr<Transport> transport;
  ProductPrecision precision;
  std::vector<Part> parts;
};

/// The program for a part whose first replica is number `first` of the group.
ir::ProgramPtr with_ids_from(const ir::Program& program, std::size_t first) {
  return passes::rewrite(program, [&](ir::Builder& builder, ir::Operation operation, ir::Values operands) {
    if (operation.op == Op::replica_id) {
      return builder.add_all(Op::add, {builder.add(operation), builder.add(ir::constant(first, i32))});
    }
    if (ir::runs_any(operation, {Op::replica_id})) {
      for (ir::ProgramPtr& region : operation.regions) region = with_ids_from(*region, first);
    }
    return builder.add_all(std::move(operation), std::move(operands));
  });
}

/// The caller's donor, for a stage that takes only some of the program's parameters.
class StageDonor final : public Donor {
 public:
  StageDonor(Donor* donor, const ir::Values& operands) : donor_(donor), operands_(operands) {}
  void begin_commit() override { donor_->begin_commit(); }
  bool may_overwrite(std::size_t parameter) const override { return donor_->may_overwrite(operands_[parameter]); }
  void suspend_commit(OldContents old_contents) override { donor_->suspend_commit(old_contents); }

 private:
  Donor* donor_;
  /// A cut program's parameters are its first values, so these are their positions too.
  const ir::Values& operands_;
};

/// A program that is cut at its collectives and the host's effects, with its stages compiled.
class StagedProgram {
 public:
  StagedProgram(const LocalReplicas& group, const ir::Program& program, Mask varying,
                std::span<const Update> updates = {})
      : group_(group),
        program_(passes::cut_at_collectives(*passes::combine_collectives(program))),
        last_users_(program_->value_count()) {
    varying.resize(program_->value_count());
    for (const ir::Instruction& instruction : program_->instructions()) {
      const Mask in = ir::look_up(varying, instruction.operands);
      const ir::ProgramPtr alone = ir::program_of(instruction.operation, program_->types(instruction.operands));
      const Mask out = passes::vectorize(*alone, in, group.total(), passes::Lanes::replicas).varying;
      for (std::size_t i = 0; i < out.size(); ++i) varying[instruction.results[i]] = out[i];
      for (const ir::Value operand : instruction.operands) last_users_[operand] = &instruction;

      Step& step = steps_.emplace_back(&instruction, alone->hash());
      if (instruction.op() == Op::call) {
        const bool is_last = &instruction == &program_->instructions().back();
        compile_stage(step, in, is_last ? updates_within(instruction, updates, out) : std::vector<Update>());
      } else if (instruction.op() == Op::all_reduce) {
        for (const Part& part : group.parts) {
          step.executables.push_back(part.devices.size() > 1 ? compile(alone, {part.devices, in}) : nullptr);
        }
      } else if (runs_on_each(instruction.operation)) {
        compile_for_each(step, *alone);
      } else {
        for (const ir::ProgramPtr& region : instruction.operation.regions) {
          step.regions.emplace_back(group, *region, varying_inside(instruction.operation, in, out));
        }
      }
    }
  }

  /// Runs all but the last stage, and returns that one's operands.
  Spreads prepare(Spreads values) const {
    values.resize(program_->value_count());
    for (const Step& step : std::span(steps_).first(steps_.size() - 1)) {
      Spreads operands = ir::look_up(values, step.instruction->operands);
      for (const ir::Value operand : step.instruction->operands) {
        if (last_users_[operand] == step.instruction) values[operand].clear();
      }
      Spreads results = run_step(step, operands);
      for (std::size_t i = 0; i < results.size(); ++i) {
        // A loop that makes no round gives its operands, which must then not be overwritten.
        for (Held& one : results[i]) one.reference = Ref<Buffer>::share(one.buffer);
        values[step.instruction->results[i]] = std::move(results[i]);
      }
    }
    return ir::look_up(values, steps_.back().instruction->operands);
  }

  Spreads finish(const Spreads& prepared, Donor* donor) const {
    StageDonor renumbered(donor, steps_.back().instruction->operands);
    return run_stage(steps_.back(), prepared, donor != nullptr ? &renumbered : nullptr);
  }

  Spreads run(Spreads arguments) const { return finish(prepare(std::move(arguments)), nullptr); }

  std::string describe() const {
    std::string text;
    for (const Step& step : steps_) {
      const ir::Instruction& instruction = *step.instruction;
      text +=
          instruction.op() == Op::call
              ? step.executables.front()->describe()
              : detail::text(
                    instruction.op(),
                    instruction.results.empty() ? "" : " to " + to_string(program_->type(instruction.result())), "\n");
      for (const StagedProgram& region : step.regions) text += region.describe();
    }
    return text;
  }

 private:
  struct Step {
    const ir::Instruction* instruction;
    /// What the ranks check in with.
    std::uint64_t purpose;
    /// For each part: a stage, or an `all_reduce` among its devices if it has several. Or one for each replica.
    std::vector<std::shared_ptr<const Executable>> executables;
    std::vector<StagedProgram> regions;
  };

  static std::vector<Update> updates_within(const ir::Instruction& stage, std::span<const Update> updates,
                                            const Mask& varying_results) {
    std::vector<Update> found;
    for (const auto& [parameter, result] : updates) {
      const auto operand = std::ranges::find(stage.operands, parameter);
      if (operand == stage.operands.end() || varying_results[result]) continue;
      found.push_back({static_cast<std::size_t>(operand - stage.operands.begin()), result});
    }
    return found;
  }

  static Mask varying_inside(const ir::Operation& control, Mask operands, const Mask& results) {
    if (control.op == Op::cond) return detail::rest(operands, 1);
    const ir::Loop loop = ir::Loop::of(control);
    detail::add_marks(operands, detail::part(results, 0, loop.carries), loop.constants);
    return operands;
  }

  void compile_stage(Step& step, const Mask& varying, const std::vector<Update>& updates) const {
    for (const Part& part : group_.parts) {
      const auto stage = with_ids_from(*step.instruction->operation.regions[0], group_.first_id() + part.first);
      step.executables.push_back(compile(
          stage, {.devices = part.devices, .varying = varying, .updates = updates, .precision = group_.precision}));
    }
  }

  /// A print or a callback, or control flow around one, in which each replica may take a way of its own.
  bool runs_on_each(const ir::Operation& operation) const {
    if (family(operation.op) != ir::Family::control) return family(operation.op) == ir::Family::effect;
    return operation.op != Op::call && group_.size > 1 && !passes::communicates(operation);
  }

  Device device_for(const Step& step, std::size_t replica) const {
    return family(step.instruction->op()) == ir::Family::effect ? Device() : group_.devices[replica];
  }

  void compile_for_each(Step& step, const ir::Program& alone) const {
    for (std::size_t replica = 0; replica < group_.size; ++replica) {
      step.executables.push_back(compile(with_ids_from(alone, group_.first_id() + replica),
                                         {.devices = {device_for(step, replica)}, .precision = group_.precision}));
    }
  }

  Spreads run_on_each(const Step& step, const Spreads& operands) const {
    Spreads results(step.instruction->results.size());
    for (std::size_t replica = 0; replica < group_.size; ++replica) {
      const Part alone{replica, {device_for(step, replica)}};
      std::vector<Ref<Buffer>> made = run_part(alone, *step.executables[replica], operands, results.size(), nullptr);
      for (std::size_t i = 0; i < made.size(); ++i) results[i].push_back(held(std::move(made[i])));
    }
    return results;
  }

  Spreads run_step(const Step& step, const Spreads& operands) const {
    if (runs_on_each(step.instruction->operation)) return run_on_each(step, operands);
    switch (step.instruction->op()) {
      case Op::call: return run_stage(step, operands, nullptr);
      case Op::all_reduce: return {everywhere(all_reduce(step, operands))};
      case Op::all_gather: return {everywhere(all_gather(step, operands[0]))};
      case Op::cond: return step.regions[is_true(operands[0]) ? 1 : 0].run(detail::rest(operands, 1));
      case Op::while_loop: return run_while(step, operands);
      default: return run_scan(step, operands);
    }
  }

  Spread everywhere(Ref<Buffer> value) const { return Spread(group_.size, held(std::move(value))); }

  /// A predicate around a collective is the same on all replicas, which `vectorize` has checked.
  static bool is_true(const Spread& predicate) {
    Buffer& buffer = *predicate.front().buffer;
    return *static_cast<const bool*>(buffer.device().backend().read(buffer).get());
  }

  static std::vector<Ref<Buffer>> run_part(const Part& part, const Executable& executable, const Spreads& operands,
                                           std::size_t result_count, Donor* donor) {
    std::vector<Buffer*> arguments;
    std::vector<Ref<Buffer>> copies, results(result_count * part.devices.size());
    for (std::size_t i = 0; i < part.devices.size(); ++i) {
      for (const Spread& operand : operands) arguments.push_back(operand[part.first + i].buffer);
      gather_on(part.devices[i], std::span(arguments).last(operands.size()), copies);
    }
    executable.run(arguments, results, donor);
    return results;
  }

  Spreads run_stage(const Step& step, const Spreads& operands, Donor* donor) const {
    Spreads results(step.instruction->results.size(), Spread(group_.size));
    // The host computes before it returns, so the other back ends get their work first.
    for (const bool on_host : {false, true}) {
      for (std::size_t p = 0; p < group_.parts.size(); ++p) {
        const Part& part = group_.parts[p];
        if ((&part.devices.front().backend() == &host_backend()) != on_host) continue;
        std::vector<Ref<Buffer>> made = run_part(part, *step.executables[p], operands, results.size(), donor);
        for (std::size_t i = 0; i < made.size(); ++i) {
          results[i % results.size()][part.first + i / results.size()] = held(std::move(made[i]));
        }
      }
    }
    return results;
  }

  Ref<Buffer> all_reduce(const Step& step, const Spreads& operands) const {
    const detail::Span span(Activity::collective, [] { return "all_reduce"; }, operands[0][0].buffer->type().bytes());
    const Op combine = step.instruction->operation.combine();
    Ref<Buffer> total;
    for (std::size_t p = 0; p < group_.parts.size(); ++p) {
      const Part& part = group_.parts[p];
      const Ref<Buffer> term = step.executables[p] ? run_part(part, *step.executables[p], operands, 1, nullptr).front()
                                                   : Ref<Buffer>::share(operands[0][part.first].buffer);
      total = total ? run_on_host(combine, {total.get(), term.get()}, term->type()) : transfer(*term, Device());
    }
    if (!group_.transport) return total;
    group_.transport->check_in(step.purpose);
    return group_.transport->all_reduce(combine, *total);
  }

  Ref<Buffer> all_gather(const Step& step, const Spread& operand) const {
    const detail::Span span(Activity::collective, [] { return "all_gather"; }, operand[0].buffer->type().bytes());
    Ref<Buffer> rows = stacked(operand, operand.front().buffer->type());
    if (!group_.transport) return rows;
    group_.transport->check_in(step.purpose);
    return group_.transport->all_gather(*rows);
  }

  /// The rows, of this type, along a new first axis in host memory.
  static Ref<Buffer> stacked(const std::vector<Held>& rows, const Type& row) {
    return host_backend().create({row.dtype, Shape{std::ssize(rows)} + row.shape}, Device(), [&](void* data) {
      auto* next = static_cast<std::byte*>(data);
      for (const Held& one : rows) {
        const std::shared_ptr<const void> bytes = one.buffer->device().backend().read(*one.buffer);
        next = std::copy_n(static_cast<const std::byte*>(bytes.get()), row.bytes(), next);
      }
    });
  }

  static Held row_of(const Held& sequence, std::int64_t index) {
    const Type row{sequence.buffer->type().dtype, sequence.buffer->type().shape.without({0})};
    const std::shared_ptr<const void> all = host_backend().read(*sequence.buffer);
    const std::byte* start = static_cast<const std::byte*>(all.get()) + index * row.bytes();
    return held(host_backend().borrow(row, Device(), {all, start}));
  }

  static Spreads run_while(const Step& step, Spreads state) {
    const std::size_t constants = ir::Loop::of(step.instruction->operation).constants;
    while (is_true(step.regions[0].run(state)[0])) {
      std::ranges::move(step.regions[1].run(state), state.begin() + static_cast<std::ptrdiff_t>(constants));
    }
    return detail::rest(state, constants);
  }

  Spreads run_scan(const Step& step, const Spreads& operands) const {
    const ir::Operation& scan = step.instruction->operation;
    const ir::Loop loop = ir::Loop::of(scan);
    const std::int64_t count = scan.integer(Attr::count);
    const Spreads constants = detail::part(operands, 0, loop.constants);
    Spreads carries = detail::part(operands, loop.constants, loop.carries);
    Spreads sequences = detail::rest(operands, loop.first_sequence());
    for (Spread& sequence : sequences) {
      for (Held& one : sequence) one = held(transfer(*one.buffer, Device()));
    }

    std::vector<Spreads> outputs(count);
    for (std::int64_t round = 0; round < count; ++round) {
      const std::int64_t index = scan.integer(Attr::reverse) != 0 ? count - 1 - round : round;
      const Spreads rows = each(sequences, [&](const Spread& sequence) {
        return each(sequence, [&](const Held& one) { return row_of(one, index); });
      });
      outputs[index] = step.regions[0].run(join(constants, carries, rows));
      carries = detail::part(outputs[index], 0, loop.carries);
      outputs[index] = detail::rest(outputs[index], loop.carries);
    }
    const std::vector<Type> types = detail::rest(loop.body.result_types(), loop.carries);
    for (std::size_t i = 0; i < types.size(); ++i) {
      Spread& output = carries.emplace_back();
      for (std::size_t replica = 0; replica < group_.size; ++replica) {
        output.push_back(held(stacked(each(outputs, [&](const Spreads& row) { return row[i][replica]; }), types[i])));
      }
    }
    return carries;
  }

  const LocalReplicas& group_;
  ir::ProgramPtr program_;
  std::vector<const ir::Instruction*> last_users_;
  std::vector<Step> steps_;
};

class StagedExecutable final : public Executable {
 public:
  StagedExecutable(const ir::Program& program, const CompileOptions& options)
      : group_(options),
        // In place, one part would write before another had had its chance to fail.
        donates_(group_.parts.size() == 1),
        updates_(options.updates),
        purpose_(program.hash()),
        program_(group_, program, options.varying, donates_ ? options.updates : std::vector<Update>()) {}

  void run(Buffers arguments, BufferResults results, Donor* donor) const override {
    Spreads given(arguments.size() / group_.size);
    for (std::size_t i = 0; i < arguments.size(); ++i) given[i % given.size()].push_back({arguments[i], {}});
    Spreads made = program_.finish(prepare(std::move(given)), donates_ ? donor : nullptr);
    // Each replica keeps the variables that it computed, and back ends may round differently, so now and then all
    // take the first one's.
    if (group_.parts.size() > 1 && ++runs_ % calls_between_refreshes == 0) {
      for (const Update& update : updates_) made[update.result].assign(group_.size, Held(made[update.result].front()));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = std::move(made[i % made.size()][i / made.size()].reference);
    }
  }

  std::string describe() const override { return program_.describe(); }

 private:
  /// If this fails on one rank, it fails on all, before any has written a variable.
  Spreads prepare(Spreads arguments) const {
    Transport* const transport = group_.transport.get();
    try {
      Spreads prepared = program_.prepare(std::move(arguments));
      if (transport != nullptr) transport->check_in(purpose_);
      return prepared;
    } catch (const GroupError&) {
      throw;
    } catch (...) {
      if (transport != nullptr) transport->report_failure();
      throw;
    }
  }

  LocalReplicas group_;
  bool donates_;
  std::vector<Update> updates_;
  mutable std::atomic<std::uint64_t> runs_ = 0;
  std::uint64_t purpose_;
  StagedProgram program_;
};

}  // namespace

bool needs_stages(const CompileOptions& options) {
  return options.transport || LocalReplicas(options).parts.size() > 1;
}

std::shared_ptr<const Executable> compile_in_stages(const ir::Program& program, const CompileOptions& options) {
  return std::make_shared<StagedExecutable>(program, options);
}

}  // namespace plait::runtime
