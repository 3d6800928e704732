#pragma once

#include <functional>
#include <span>

#include "plait/base/function_ref.h"
#include "plait/runtime/array.h"

// For a server, which packs new weights before a request needs them, and without calling the user's function.
namespace plait::detail {

/// Packs weights as some earlier calls packed theirs. The results are kept with the weights, as a call's would be.
using Preparer = std::function<void(std::span<const Ref<Array>> weights)>;

/// Runs `work`, and notes what its compiled calls on this thread prepare from `weights`. The result does the same for
/// other arrays of the same types and devices.
Preparer record_preparations(std::span<const Ref<Array>> weights, FunctionRef<void()> work);

}  // namespace plait::detail
