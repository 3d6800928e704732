#pragma once

#include <span>
#include <vector>

#include "ir/operation.h"

namespace plait::ir {

using OperandTypes = std::span<const Type* const>;

/// The types of an operation's results. Throws, with the op, the rule and the values, if the operands don't suit it.
std::vector<Type> result_types(const Operation& operation, OperandTypes operands);

/// The same for an operation that is neither control flow nor an effect, and so has exactly one result.
Type result_type(const Operation& operation, OperandTypes operands);

}  // namespace plait::ir
