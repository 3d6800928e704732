// The shape rules of the primitives that have regions.

#include <algorithm>

#include "ir/program.h"
#include "ir/rule.h"

namespace plait::ir {
namespace {

using Types = std::vector<Type>;

Types operand_types(const Rule& rule, std::size_t first = 0) {
  Types types;
  for (const Type* type : rule.operands.subspan(first)) types.push_back(*type);
  return types;
}

const Program& region(const Rule& rule, std::size_t index, const Types& arguments) {
  rule.require(index < rule.operation.regions.size(), "a region is missing");
  const Program& program = *rule.operation.regions[index];
  rule.require(program.parameter_types() == arguments, "the operands do not fit the parameters of region ", index);
  return program;
}

std::size_t counted(const Rule& rule, Attr attr, std::size_t most) {
  const std::int64_t count = rule.integer(attr);
  rule.require(count >= 0 && std::cmp_less_equal(count, most), "there are fewer operands than ", count, " ", attr);
  return count;
}

Types map_types(const Rule& rule) {
  Types scalars;
  Shape shape;
  for (const Type* operand : rule.operands) {
    scalars.push_back({operand->dtype, {}});
    shape = broadcast_shapes("map", shape, operand->shape);
  }
  check_shape("map", shape);
  const Program& body = region(rule, 0, scalars);
  rule.require(body.results().size() == 1 && body.type(body.results()[0]).rank() == 0, "the body must give a scalar");
  return {{body.type(body.results()[0]).dtype, shape}};
}

Types cond_types(const Rule& rule) {
  rule.require(!rule.operands.empty() && rule[0] == Type{boolean, {}}, "the predicate must be a boolean scalar");
  const Types arguments = operand_types(rule, 1);
  Types results = region(rule, 0, arguments).result_types();
  rule.require(region(rule, 1, arguments).result_types() == results, "the branches must give equal types");
  return results;
}

Types while_types(const Rule& rule) {
  const Types arguments = operand_types(rule);
  Types carries = operand_types(rule, counted(rule, Attr::constants, arguments.size()));
  rule.require(region(rule, 0, arguments).result_types() == Types{{boolean, {}}},
               "the test must give a boolean scalar");
  rule.require(region(rule, 1, arguments).result_types() == carries, "the body must keep the types of the carries");
  return carries;
}

Types scan_types(const Rule& rule) {
  Types arguments = operand_types(rule);
  const std::int64_t count = rule.integer(Attr::count);
  const std::size_t constants = counted(rule, Attr::constants, arguments.size());
  const std::size_t carries = counted(rule, Attr::carries, arguments.size() - constants);
  rule.integer(Attr::reverse);
  rule.require(count >= 0, "the length ", count, " is negative");
  for (Type& sequence : std::span(arguments).subspan(constants + carries)) {
    rule.require(sequence.rank() > 0 && sequence.shape[0] == count, "each sequence must have ", count, " rows");
    sequence.shape = sequence.shape.without({0});
  }
  Types results = region(rule, 0, arguments).result_types();
  rule.require(results.size() >= carries && std::ranges::equal(std::span(results).first(carries),
                                                               std::span(arguments).subspan(constants, carries)),
               "the body must keep the types of the carries");
  for (Type& output : std::span(results).subspan(carries)) {
    output.shape = Shape{count} + output.shape;
    check_shape("scan", output.shape);
  }
  return results;
}

}  // namespace

Types control_types(const Rule& rule) {
  const Op op = rule.operation.op;
  const std::size_t most_regions = op == Op::call ? 3 : op == Op::cond || op == Op::while_loop ? 2 : 1;
  rule.require(rule.operation.regions.size() <= most_regions, "it has too many regions");
  if (family(op) == Family::fused) return region(rule, 0, operand_types(rule)).result_types();
  switch (op) {
    case Op::map: return map_types(rule);
    case Op::cond: return cond_types(rule);
    case Op::while_loop: return while_types(rule);
    case Op::scan: return scan_types(rule);
    default: rule.operation.name(); return region(rule, 0, operand_types(rule)).result_types();
  }
}

}  // namespace plait::ir
