#pragma once

#include <optional>
#include <string>

#include "transforms/specialization.h"

namespace plait::detail {

/// The first way in which two traces of one call differ, such as "its constant 0.1 is now 0.2", or nothing.
std::optional<std::string> trace_difference(const Specialization& before, const Specialization& now,
                                            const Arguments& arguments);

}  // namespace plait::detail
