#pragma once

#include <cstdint>

#include "ir/program.h"

// A composite is a `call` of a library function that says which one it is, in `Attr::composite`. A back end that has a
// kernel for it uses that, and any other inlines the body. Each works on its last axes, and its operands broadcast over
// the others, so a pass may split one of those, or add one in the same place from the end, and keep the name. A pass
// that changes the body otherwise drops it.
namespace plait::ir {

enum class Composite : std::uint8_t {
  none,
  /// (x), along the last axis.
  softmax,
  /// (queries, keys, values, scale, optional mask) to the output, and optionally statistics for the gradient. The scale
  /// is [1, 1]. The mask, [..., queries or 1, keys], is true where a key is seen, or is added to the scores.
  /// `Attr::causal` hides later keys. The statistics, [..., queries, 2], are the largest score, and 1 over the sum of
  /// exp(score - largest), or 0 if no key is seen.
  attention,
  /// (those operands, both results, the output's cotangent) to the cotangents of the operands in `Attr::wanted`. Each
  /// is summed over the leading axes that its shape does not have.
  attention_grad,
};

Composite composite_of(const Operation& operation);
Operation as_composite(const Operation& call, Composite composite);
/// `call`, as the same composite that `original` is, if it is one.
Operation as_same_composite(Operation call, const Operation& original);

}  // namespace plait::ir
