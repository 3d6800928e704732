// The attention kernel reads and writes with any strides, so the views that split and join heads move into its op:
//
//   %q = transpose (reshape (slice %qkv))
//   %y = call attention %q ...               =>    %z = attention %qkv ... { the same three lines }
//   %z = transpose %y

#include <algorithm>

#include "backends/cpu/graph/graph_passes.h"
#include "backends/cpu/kernels/attention.h"
#include "base/lists.h"
#include "base/permutation.h"
#include "ir/composites.h"

namespace plait::cpu {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

/// The views that lead to `value` and that a kernel can read through, first to last.
std::vector<Instruction> views_before(const ir::Builder& builder, Value value) {
  std::vector<Instruction> views;
  for (const Instruction* next = builder.producer(value); next != nullptr && family(next->op()) == ir::Family::view;
       next = builder.producer(next->operands[0])) {
    views.insert(views.begin(), *next);
  }
  for (; !views.empty(); views.erase(views.begin())) {
    std::optional<View> view = View{0, row_major_strides(builder.type(views[0].operands[0]).shape)};
    for (const Instruction& step : views)
      view = view ? view_of(step.operation, builder.type(step.operands[0]).shape, *view) : view;
    if (view && view->strides.back() == 1) break;
  }
  return views;
}

/// How a result is wanted: with leading axes merged, as grouped heads are, and then in another order.
struct Arrangement {
  Shape merged;
  Dims order;
};

Arrangement arrangement_of(const ir::Program& program, const passes::Users& users, Value result) {
  const Shape& shape = program.type(result).shape;
  ir::Values forms = {result};
  for (const Instruction* user : users[result]) {
    if (user != nullptr && user->op() == Op::reshape) forms.push_back(user->result());
  }
  for (const Value form : forms) {
    for (const Instruction* user : users[form]) {
      if (user == nullptr || user->op() != Op::transpose) continue;
      const Arrangement wanted{program.type(form).shape, user->operation.dims(ir::Attr::axes)};
      const std::optional<View> view = result_view(shape, wanted.merged, wanted.order);
      if (view && view->strides.back() == 1) return wanted;
    }
  }
  return {shape, Dims::range(0, shape.size())};
}

Value as(ir::Builder& builder, DType dtype, Value x) {
  return builder.type(x).dtype == dtype ? x : builder.add(ir::convert(dtype), {x});
}

ir::Values add_kernel(ir::Builder& builder, const ir::Operation& call, ir::Values operands,
                      const std::vector<Arrangement>& wanted) {
  ir::Builder body;
  ir::Values arguments;
  for (Value& operand : operands) {
    const DType dtype = builder.type(operand).dtype;
    operand = as(builder, accumulator_of(dtype), operand);
    const std::vector<Instruction> views = views_before(builder, operand);
    if (!views.empty()) operand = views[0].operands[0];
    Value x = body.parameter(builder.type(operand));
    for (const Instruction& view : views) x = body.add(view.operation, {x});
    arguments.push_back(as(body, dtype, x));
  }
  ir::Values results = body.add_all(call, arguments);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = body.add(ir::transpose(wanted[i].order),
                          {body.add(ir::reshape(wanted[i].merged), {as(body, f32, results[i])})});
  const Op op = composite_of(call) == ir::Composite::attention ? Op::attention : Op::attention_grad;
  results = builder.add_all({op, {}, {body.finish(std::move(results))}}, std::move(operands));
  // `simplify` cancels these with the views that follow.
  const std::vector<Type> types = call.regions[0]->result_types();
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Value merged = builder.add(ir::transpose(detail::sorting_order(wanted[i].order)), {results[i]});
    results[i] = as(builder, types[i].dtype, builder.add(ir::reshape(types[i].shape), {merged}));
  }
  return results;
}

}  // namespace

ir::ProgramPtr fuse_attention_views(const ir::Program& program) {
  const passes::Users users = passes::users_of(program);
  const Instruction* next = program.instructions().data();
  return passes::rewrite(program, [&](ir::Builder& builder, const ir::Operation& operation, ir::Values operands) {
    const Instruction& instruction = *next++;
    if (!has_attention_kernel(operation)) return builder.add_all(operation, std::move(operands));
    const auto wanted = [&](Value result) { return arrangement_of(program, users, result); };
    return add_kernel(builder, operation, std::move(operands), detail::each(instruction.results, wanted));
  });
}

}  // namespace plait::cpu
