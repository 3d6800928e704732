#include "plait/transforms/host_callback.h"

#include "base/lists.h"
#include "ir/effects.h"
#include "plait/runtime/native_kernel.h"
#include "tensor/capture_watch.h"
#include "tensor/emit.h"
#include "tensor/transaction.h"
#include "transforms/mismatch.h"

namespace plait::detail {

Tensors flat_host_callback(std::string name, const Tensors& like, std::function<Tensors(const Tensors&)> function,
                           const Tensors& arguments, const std::string& plain_arguments) {
  const std::vector<Type> types = types_of(like);
  const auto kernel = [name, types, function = std::move(function)](KernelInputs inputs, KernelOutputs outputs) {
    const CaptureWatch::Scope unwatched(nullptr);
    const Transaction::NoWrites no_writes(name);
    // The function may keep its arguments, and the call uses their memory again.
    const Tensors results = function(each(inputs, [](const HostArray<const void>& input) {
      return copy_from_host(input.data, input.type.size(), input.type.dtype, input.type);
    }));
    require_same_types(name + ": the example of the callback's result and what it returned", types, types_of(results));
    for (std::size_t i = 0; i < results.size(); ++i) results[i].copy_to(outputs[i].data, types[i].dtype);
  };
  ir::Operation callback = ir::callback(std::move(name), types, std::make_shared<const NativeKernel>(kernel));
  if (!plain_arguments.empty()) callback = callback.with(ir::Attr::message, plain_arguments);
  return emit_all(callback, arguments);
}

}  // namespace plait::detail
