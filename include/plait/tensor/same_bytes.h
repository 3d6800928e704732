#pragma once

#include <cstring>

#include "plait/tensor/tensor.h"

namespace plait::detail {

/// Whether two tensors have one type and the same bits, so that a NaN equals itself and 0 differs from -0.
inline bool have_same_bytes(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() &&
         (a.size() == 0 || std::memcmp(host_data(a).get(), host_data(b).get(), a.type().bytes()) == 0);
}

}  // namespace plait::detail
