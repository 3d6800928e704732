// Programs as text:
//
//   program(%0: f32[2], %1: f32[]) {
//     %2: f32[] = constant bits=1073741824 dtype=f32 shape=[]  # 2
//     %3: f32[2] = call %0 %2 name="scale"
//       program(%0: f32[2], %1: f32[]) {
//         ...
//       }
//     return %3
//   }
//
// A value keeps its number, regions follow their instruction, names are JSON strings, and `#` starts a comment.

#include <nlohmann/json.hpp>

#include "ir/program.h"
#include "plait/base/error.h"
#include "plait/base/stack.h"

namespace plait::ir {
namespace {

using detail::text;

std::string declarations(const Program& program, const Values& values) {
  std::string list;
  for (const Value value : values) list += text(list.empty() ? "%" : ", %", value, ": ", program.type(value));
  return list;
}

std::string uses(const Values& values) {
  std::string list;
  for (const Value value : values) list += text(" %", value);
  return list;
}

std::string spelling(const Attribute& attribute) {
  if (const auto* name = std::get_if<std::string>(&attribute)) {
    return nlohmann::json(*name).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  return std::visit([](const auto& value) { return text(value); }, attribute);
}

void print(const Program& program, const std::string& indent, std::string& out) {
  out += text(indent, "program(", declarations(program, program.parameters()), ") {\n");
  for (const Instruction& instruction : program.instructions()) {
    const Values& results = instruction.results;
    out += text(indent, "  ", declarations(program, results), results.empty() ? "" : " = ", instruction, "\n");
    if (family(instruction.op()) == Family::fused) continue;  // Its name says what it does, and nothing reads it back.
    for (const ProgramPtr& region : instruction.operation.regions) print(*region, indent + "    ", out);
  }
  out += text(indent, "  return", uses(program.results()), "\n", indent, "}\n");
}

}  // namespace

std::string to_string(const Instruction& instruction) {
  const Operation& operation = instruction.operation;
  std::string out = text(operation.op, uses(instruction.operands));
  for (const auto& [attr, value] : operation.attributes) out += text(" ", attr, "=", spelling(value));
  if (operation.op == Op::constant) out += text("  # ", constant_value(operation));
  if (operation.native) out += "  # has a native kernel";
  return out;
}

std::string to_string(const Program& program) {
  std::string out;
  detail::run_on_large_stack([&] { print(program, "", out); });
  return out;
}

}  // namespace plait::ir
