#pragma once

#include "onnx/value.h"

namespace plait::onnx {

/// `value`, computed by a function of `nn` if the steps that led to it spell one out: GELU, Mish, layer norm or
/// attention. The compiler then drops those steps, unless something else uses them.
Value with_idioms(const Value& value);

}  // namespace plait::onnx
