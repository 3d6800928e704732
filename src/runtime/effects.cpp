#include "runtime/effects.h"

#include <cstdio>

#include "base/array_text.h"
#include "base/lists.h"
#include "passes/effects.h"
#include "runtime/stages.h"

namespace plait::runtime {
namespace {

using Values = std::vector<HostArray<const void>>;

std::string worded(const std::vector<std::string>& texts, KernelInputs values) {
  std::string message = texts.front();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto& [type, data] = values[i];
    message += (type.rank() == 0 ? detail::elements_text(type, data) : detail::array_text(type, data)) + texts[i + 1];
  }
  return message;
}

void check(const std::vector<std::string>& texts, KernelInputs operands) {
  const Type& condition = operands[0].type;
  const std::int64_t failed = first_false(operands[0].data, condition.size());
  if (failed == condition.size()) return;
  const Values there = detail::each(operands.subspan(1), [&](const HostArray<const void>& value) {
    const Type row{value.type.dtype, value.type.shape.slice(condition.rank(), value.type.rank())};
    return HostArray<const void>{row, static_cast<const std::byte*>(value.data) + failed * row.bytes()};
  });
  throw CheckError(worded(texts, there));
}

void print(const std::vector<std::string>& texts, KernelInputs values) {
  // One write keeps the lines of different threads apart.
  const std::string line = worded(texts, values) + '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fflush(stdout);
}

/// Runs a program whose checks have become values, and waits to see whether they passed.
class CheckedExecutable final : public Executable {
 public:
  CheckedExecutable(const ir::Program& program, const CompileOptions& options)
      : replicas_(options.devices.size()),
        outputs_(program.results().size()),
        checked_(passes::checks_to_values(
            program,
            detail::each(options.updates, [](const Update& u) { return passes::Fallback{u.parameter, u.result}; }),
            replicas_ > 1 || options.transport)),
        unchecked_(compile(checked_.program, options)) {}

  void run(Buffers arguments, BufferResults results, Donor* donor) const override {
    const std::size_t each = checked_.program->results().size();
    std::vector<Ref<Buffer>> made(each * replicas_);
    unchecked_->run(arguments, made, donor);
    for (std::size_t i = 0; i < results.size(); ++i) results[i] = std::move(made[i / outputs_ * each + i % outputs_]);
    try {
      if (first_false(made[outputs_]->device().backend().read(*made[outputs_]).get(), 1) == 1) return;
      report(made, each);
      fail("a check failed on another rank, which has the message");
    } catch (const Error& error) {
      throw LateError(error.what());
    }
  }

  std::string describe() const override { return unchecked_->describe(); }

 private:
  /// Throws for the first check that failed on one of this process's replicas, which `each` have so many results.
  void report(BufferResults made, std::size_t each) const {
    for (std::size_t first = outputs_ + 1; const auto& [operation, count] : checked_.checks) {
      for (std::size_t replica = 0; replica < replicas_; ++replica) {
        perform(operation, detail::each(made.subspan(replica * each + first, count),
                                        [](const Ref<Buffer>& buffer) { return buffer.get(); }));
      }
      first += count;
    }
  }

  std::size_t replicas_, outputs_;
  passes::CheckedProgram checked_;
  std::shared_ptr<const Executable> unchecked_;
};

}  // namespace

NativeKernel kernel_of(const ir::Operation& operation) {
  if (operation.native) {
    return [kernel = std::static_pointer_cast<const NativeKernel>(operation.native)](
               KernelInputs inputs, KernelOutputs outputs) { (*kernel)(inputs, outputs); };
  }
  return [effect = operation.op == ir::Op::check ? check : print, texts = ir::split_message(operation.message())](
             KernelInputs operands, KernelOutputs) { effect(texts, operands); };
}

std::vector<Ref<Buffer>> perform(const ir::Operation& effect, Buffers operands) {
  const auto contents = detail::each(operands, [](Buffer* buffer) { return buffer->device().backend().read(*buffer); });
  Values inputs;
  for (std::size_t i = 0; i < operands.size(); ++i) inputs.push_back({operands[i]->type(), contents[i].get()});
  std::vector<Ref<Buffer>> results;
  std::vector<HostArray<void>> outputs;
  if (effect.op == ir::Op::callback) {
    for (const Type& type : ir::zero_results(effect).result_types()) {
      results.push_back(host_backend().create(type, Device(), [&](void* data) { outputs.push_back({type, data}); }));
    }
  }
  kernel_of(effect)(inputs, outputs);
  return results;
}

std::shared_ptr<const Executable> compile_with_effects(const ir::Program& program, const CompileOptions& options) {
  if (program.effects().checks) return std::make_shared<CheckedExecutable>(program, options);
  return compile_in_stages(program, options);
}

}  // namespace plait::runtime
