#include "backends/cpu/eager/eager.h"

#include <algorithm>
#include <array>

#include "backends/cpu/eager/eager_loops.h"
#include "backends/cpu/kernels/routine.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "base/immortal.h"
#include "base/lru_cache.h"
#include "passes/passes.h"
#include "plait/base/inline_vector.h"

namespace plait::cpu {
namespace {

using ir::Family;
using ir::Op;

struct Call {
  ir::Operation operation;
  std::vector<Type> operands;

  Call(ir::Operation called, runtime::Buffers buffers) : operation(std::move(called)) {
    operands.reserve(buffers.size());
    for (const Buffer* buffer : buffers) operands.push_back(buffer->type());
  }
  std::uint64_t hash() const { return detail::Hasher().add(operation.hash()).add_all(operands).value(); }
  friend bool operator==(const Call&, const Call&) = default;
};

/// Preparing a product takes longer than running a small one.
struct Products : detail::LruCache<Call, std::shared_ptr<const Routine>> {
  Products() : LruCache(256) {}
};

/// Windows are only fast with their sizes built in. The rest are rare, and the compiler's passes already say what
/// they mean.
bool goes_through_compiler(const ir::Operation& operation, runtime::Buffers operands) {
  return ir::is_in<Family::window, Family::collective>(operation.op) ||
         std::ranges::any_of(operands, [](const Buffer* operand) { return operand->type().size() == 0; });
}

Ref<Buffer> run_compiled(const ir::Operation& operation, runtime::Buffers operands, Device device) {
  Ref<Buffer> result;
  const ir::ProgramPtr program = ir::program_of(operation, Call(operation, operands).operands);
  runtime::compile(program, {.devices = {device}})->run(operands, {&result, 1}, nullptr);
  return result;
}

Ref<Buffer> converted(Buffer* buffer, DType dtype, Device device) {
  return run_eagerly(ir::convert(dtype), {&buffer, 1}, {dtype, buffer->type().shape}, device);
}

Ref<Buffer> run_widened(const ir::Operation& operation, runtime::Buffers operands, const Type& result, Device device) {
  const DType narrow = operands.front()->type().dtype;
  std::vector<Ref<Buffer>> copies;
  std::vector<Buffer*> widened;
  for (Buffer* operand : operands) {
    widened.push_back(operand->type().dtype == narrow ? copies.emplace_back(converted(operand, f32, device)).get()
                                                      : operand);
  }
  const Ref<Buffer> wide = run_eagerly(operation, widened, {accumulator_of(result.dtype), result.shape}, device);
  return result.dtype == narrow ? converted(wide.get(), narrow, device) : wide;
}

void run(const Routine& routine, void* const* buffers) { routine.run(buffers, Block(routine.scratch_bytes).data()); }

}  // namespace

Ref<Buffer> run_eagerly(const ir::Operation& operation, runtime::Buffers operands, const Type& result, Device device) {
  const Op op = operation.op;
  const bool is_elementwise = ir::is_elementwise(op) || op == Op::map;
  if (result.size() == 0) return HostBuffer::make(result, device);
  if (!is_elementwise) {
    if (op == Op::reshape || op == Op::all_reduce || family(op) == Family::identity)
      return HostBuffer::view(result, device, *operands[0]);
    if (goes_through_compiler(operation, operands)) return run_compiled(operation, operands, device);
    if (op != Op::reduce && !operands.empty() && passes::needs_widening(operation, operands[0]->type().dtype) &&
        !(operands.size() == 2 && stays_bf16(operation, std::array{&operands[0]->type(), &operands[1]->type()}))) {
      return run_widened(operation, operands, result, device);
    }
  }

  Ref<Buffer> made = HostBuffer::make(result, device);
  detail::InlineVector<void*> buffers;
  detail::InlineVector<const Type*> types;
  buffers.push_back(HostBuffer::data(*made));
  for (const Buffer* operand : operands) {
    buffers.push_back(HostBuffer::data(*operand));
    types.push_back(&operand->type());
  }
  const detail::DefaultFloatMode mode;
  if (is_elementwise) {
    run_elementwise(operation, types, result, buffers.data());
  } else if (op == Op::reduce) {
    run_reduce(operation, *types[0], buffers[0], buffers[1]);
  } else if (op == Op::iota) {
    run_iota(result, operation.integer(ir::Attr::axis), buffers[0]);
  } else if (family(op) == Family::contraction) {
    const auto prepare = [&] { return std::make_shared<const Routine>(make_routine(operation, types, result)); };
    run(*detail::immortal<Products>().find_or_make({operation, operands}, prepare), buffers.data());
  } else {
    run(make_routine(operation, types, result), buffers.data());
  }
  return made;
}

}  // namespace plait::cpu
