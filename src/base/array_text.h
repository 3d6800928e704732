#pragma once

#include <string>

#include "plait/base/shape.h"

namespace plait::detail {

/// The row-major elements in host memory, as in "[1, 2.5, nan]". Past 1,000 it shows only the ends of each axis.
std::string elements_text(const Type& type, const void* data);
/// The same after the type.
std::string array_text(const Type& type, const void* data);

}  // namespace plait::detail
