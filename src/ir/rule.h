#pragma once

#include <string>

#include "ir/shape_rules.h"
#include "plait/base/error.h"

namespace plait::ir {

/// An operation and its operands' types, as a shape rule sees them.
struct Rule {
  const Operation& operation;
  OperandTypes operands;

  const Type& operator[](std::size_t i) const { return *operands[i]; }
  const Dims& dims(Attr attr) const { return operation.dims(attr); }
  std::int64_t integer(Attr attr) const { return operation.integer(attr); }

  /// Unless `holds`, throws with the op, the rule in `parts`, and the operands' types.
  template <class... Parts>
  void require(bool holds, const Parts&... parts) const {
    if (!holds) [[unlikely]] {
      fail(operation.op, ": ", parts..., describe_operands());
    }
  }

  void require_operands(std::size_t count) const { require(operands.size() == count, "it takes ", count, " operands"); }

  [[gnu::cold]] std::string describe_operands() const {
    std::string list;
    for (const Type* type : operands) list += detail::text(list.empty() ? "" : ", ", *type);
    return list.empty() ? list : " (got " + list + ")";
  }
};

std::vector<Type> control_types(const Rule& rule);
std::vector<Type> effect_types(const Rule& rule);

}  // namespace plait::ir
