#include "plait/nn/precision.h"

#include "plait/ops/dtypes.h"

namespace plait {

Tensor nn::Precision::operator()(const Tensor& x) const {
  settings_watch.read();
  return dtype ? astype(x, *dtype) : x;
}

void detail::PrecisionSetter::check() const {
  if (!is_floating(dtype)) fail("mixed_precision: the dtype must be floating, such as bf16 or f16, but is ", dtype);
  if (!found) {
    fail("mixed_precision: the model has no layer with a Precision; list its layers in PLAIT_FIELDS");
  }
}

}  // namespace plait
