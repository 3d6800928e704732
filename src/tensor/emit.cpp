#include "tensor/emit.h"

#include <cstring>

#include "base/lists.h"
#include "ir/shape_rules.h"
#include "plait/base/inline_vector.h"
#include "runtime/effects.h"
#include "tensor/buffer.h"
#include "tensor/labelling.h"
#include "tensor/trace.h"

namespace plait::detail {
namespace {

/// The buffers of some tensors, on the device where work on them runs.
struct Placed {
  template <class Operands>
  explicit Placed(const Operands& operands) : device(collect(operands)) {
    runtime::gather_on(device, buffers, copies);
  }

  template <class Operands>
  Device collect(const Operands& operands) {
    for (const Tensor& operand : operands) buffers.push_back(&buffer_of(operand));
    return runtime::choose_device(buffers);
  }

  InlineVector<runtime::Buffer*> buffers;
  std::vector<Ref<runtime::Buffer>> copies;
  Device device;
};

Tensor run_primitive(const ir::Operation& operation, const Placed& placed) {
  InlineVector<const Type*> types;
  for (const runtime::Buffer* buffer : placed.buffers) types.push_back(&buffer->type());
  const Type result = ir::result_type(operation, types);
  return Tensor(placed.device.backend().run(operation, placed.buffers, result, placed.device));
}

bool needs_compiling(const ir::Operation& operation) {
  return ir::family(operation.op) == ir::Family::control && operation.op != ir::Op::map;
}

Tensors tensors_of_buffers(std::vector<Ref<runtime::Buffer>> buffers) {
  Tensors tensors;
  for (auto& buffer : buffers) tensors.emplace_back(std::move(buffer));
  return tensors;
}

Tensors run_compiled(const ir::Operation& operation, std::span<const Tensor> operands) {
  const Placed placed(operands);
  const ir::ProgramPtr program = ir::program_of(operation, types_of(operands));
  std::vector<Ref<runtime::Buffer>> results(program->results().size());
  runtime::compile(program, {.devices = {placed.device}})->run(placed.buffers, results, nullptr);
  return tensors_of_buffers(std::move(results));
}

Tensors run_effect(const ir::Operation& effect, std::span<const Tensor> operands) {
  return tensors_of_buffers(runtime::perform(effect, each(operands, [](const Tensor& x) { return &buffer_of(x); })));
}

}  // namespace

Tensor emit(const ir::Operation& operation, std::initializer_list<std::reference_wrapper<const Tensor>> operands) {
  if (Trace::current() == nullptr && !needs_compiling(operation) && !is_profiling()) {
    return run_primitive(operation, Placed(operands));
  }
  return emit(operation, Tensors(operands.begin(), operands.end()));
}

Tensor emit(const ir::Operation& operation, std::span<const Tensor> operands) {
  return std::move(emit_all(operation, operands).at(0));
}

Tensors emit_all(const ir::Operation& operation, std::span<const Tensor> operands) {
  if (Trace* trace = Trace::current()) return trace->apply(operation, operands);
  const auto compute = [&] {
    if (ir::family(operation.op) == ir::Family::effect) return run_effect(operation, operands);
    return needs_compiling(operation) ? run_compiled(operation, operands)
                                      : Tensors{run_primitive(operation, Placed(operands))};
  };
  return is_profiling() ? run_recorded(operation, operands, compute) : compute();
}

Tensors evaluate(const ir::Program& program, std::span<const Tensor> arguments) {
  if (types_of(arguments) != program.parameter_types()) fail("evaluate: the arguments do not fit the program");
  Tensors values(program.value_count());
  for (std::size_t i = 0; i < arguments.size(); ++i) values[program.parameters()[i]] = arguments[i];
  for (const ir::Instruction& instruction : program.instructions()) {
    Tensors results = emit_all(instruction.operation, ir::look_up(values, instruction.operands));
    for (std::size_t i = 0; i < results.size(); ++i) values[instruction.results[i]] = std::move(results[i]);
  }
  return ir::look_up(values, program.results());
}

Tensor scalar(Scalar value, DType dtype) {
  if (is_staging()) return emit(ir::constant(value, dtype));
  const std::uint64_t bits = value.to_bits(dtype);
  return make_tensor({dtype, {}}, [&](void* element) { std::memcpy(element, &bits, size_of(dtype)); });
}

std::vector<Type> types_of(std::span<const Tensor> tensors) {
  std::vector<Type> types;
  types.reserve(tensors.size());
  for (const Tensor& tensor : tensors) types.push_back(tensor.type());
  return types;
}

}  // namespace plait::detail
