#pragma once

#include "plait/tensor/tensor.h"

// From <dlpack/dlpack.h>, which only code that looks inside one needs.
struct DLManagedTensorVersioned;

namespace plait {

/// The elements of `x` in host memory, marked read-only; for a CPU tensor this is no copy. The receiver calls
/// `deleter`.
DLManagedTensorVersioned* to_dlpack(const Tensor& x);

/// A tensor from another library's host memory, which must not change afterwards. Dense row-major data is not copied.
/// This takes ownership, even if it throws, and calls `deleter` when the memory is no longer needed.
[[nodiscard]] Tensor from_dlpack(DLManagedTensorVersioned* managed);

}  // namespace plait
