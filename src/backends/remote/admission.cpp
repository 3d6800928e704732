#include "backends/remote/admission.h"

#include <algorithm>

#include "ir/parse.h"
#include "plait/base/error.h"

namespace plait::remote {
namespace {

using ir::Attr;
using ir::Op;

/// The size with empty axes counted as 1: a loop over the other axes takes as long.
double extent(const Shape& shape) {
  double product = 1;
  for (const std::int64_t size : shape) product *= static_cast<double>(std::max<std::int64_t>(size, 1));
  return product;
}

/// About how many steps a primitive takes.
double work_in(const ir::Program& program, const ir::Instruction& instruction) {
  const ir::Operation& operation = instruction.operation;
  const auto operand = [&](std::size_t i) -> const Shape& { return program.type(instruction.operands[i]).shape; };
  const Shape& result = program.type(instruction.result()).shape;
  const auto convolving = [](const Shape& output, const Shape& filter) {
    return extent(output) * extent(filter.slice(0, filter.size() - 1));
  };
  switch (operation.op) {
    case Op::dot: return extent(result) * extent(operand(0).at(operation.dims(Attr::lhs_contract)));
    case Op::conv: return convolving(result, operand(1));
    case Op::conv_input_grad: return convolving(operand(0), operand(1));
    case Op::conv_filter_grad: return convolving(operand(1), result);
    case Op::reduce_window:
    case Op::window_choice:
    case Op::window_take:
    case Op::window_put: return extent(result) * extent(operation.dims(Attr::window));
    default: return instruction.operands.empty() ? extent(result) : std::max(extent(result), extent(operand(0)));
  }
}

void check_limits(const ir::Program& program, const Limits& limits, int depth) {
  if (depth > limits.nesting) fail("a program nests more than the worker's limit of ", limits.nesting, " regions");
  for (const ir::Instruction& instruction : program.instructions()) {
    for (const ir::ProgramPtr& region : instruction.operation.regions) check_limits(*region, limits, depth + 1);
    if (is_opaque(instruction.op())) continue;
    if (const double work = work_in(program, instruction); work > limits.primitive_work) {
      fail(instruction.op(), ": making ", program.type(instruction.result()), " takes ", work,
           " steps, and the worker's limit for one primitive is ", limits.primitive_work, "; split it up");
    }
  }
}

std::vector<bool> flags_at(std::span<const std::uint64_t> chosen, std::size_t parameters) {
  std::vector<bool> flags(parameters);
  for (const std::uint64_t parameter : chosen) {
    if (parameter >= parameters) fail("the program has no parameter ", parameter);
    flags[parameter] = true;
  }
  return flags;
}

}  // namespace

Device device_at(std::span<const Device> offered, std::uint64_t index) {
  if (index >= offered.size()) fail("the worker has no device ", index);
  return offered[index];
}

void check_program_size(std::size_t bytes, const Limits& limits) {
  if (bytes <= limits.program_size) return;
  fail("a program has ", bytes, " bytes of text, and the worker's limit is ", limits.program_size,
       "; write long loops with scan");
}

ir::ProgramPtr admit(std::string_view text, const Limits& limits) {
  ir::ProgramPtr program = ir::parse(text);
  if (program->effects().on_host) fail("a worker neither prints nor calls back; its client does");
  check_limits(*program, limits, 0);
  return program;
}

bool is_primitive(const ir::Program& program) {
  if (program.instructions().size() != 1) return false;
  const auto& [operation, operands, results] = program.instructions().front();
  return !is_opaque(operation.op) && operands == program.parameters() && results == program.results();
}

runtime::CompileOptions checked_options(const ir::Program& program, const Layout& layout,
                                        std::span<const Device> offered) {
  const std::size_t parameters = program.parameters().size();
  runtime::CompileOptions options{.varying = flags_at(layout.varying, parameters),
                                  .stable = flags_at(layout.stable, parameters),
                                  .precision = layout.precision};
  if (layout.devices.empty() || layout.devices.size() > offered.size()) {
    fail("a group must have from 1 to ", offered.size(), " replicas, but has ", layout.devices.size());
  }
  for (const std::uint64_t index : layout.devices) options.devices.push_back(device_at(offered, index));
  const std::vector<std::uint64_t>& updates = layout.updates;
  std::vector<bool> is_updated(parameters), is_update(program.results().size());
  for (std::size_t i = 0; i + 1 < updates.size(); i += 2) {
    const std::size_t parameter = updates[i], result = updates[i + 1];
    if (parameter >= parameters || result >= is_update.size() || is_updated[parameter] || is_update[result] ||
        options.stable[parameter] ||
        program.type(program.parameters()[parameter]) != program.type(program.results()[result])) {
      fail("result ", result, " cannot be the next value of parameter ", parameter);
    }
    is_updated[parameter] = is_update[result] = true;
    options.updates.push_back({parameter, result});
  }
  return options;
}

}  // namespace plait::remote
