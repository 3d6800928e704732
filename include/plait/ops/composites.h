#pragma once

#include <vector>

#include "plait/base/function_ref.h"
#include "plait/tensor/tensor.h"

namespace plait::detail {

/// The first result of `body(operands)`, which is attention as the IR defines it, so a back end may use a kernel
/// instead.
Tensor call_as_attention(const std::vector<Tensor>& operands, bool causal,
                         FunctionRef<std::vector<Tensor>(const std::vector<Tensor>&)> body);

}  // namespace plait::detail
