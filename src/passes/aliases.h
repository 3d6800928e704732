#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/program.h"

// Tensors never change, so a write to one element gives a new array. It is cheap only if the new array can take over
// the old one's memory. This finds the results that are such a later version of an operand, through any depth of
// branches and loops:
//
//   %a = scatter %x ...                               %a is %x with a part changed
//   %b = scan %a { carry %c: dynamic_update %c ... }  so is %b
//   %d = cond %p %b { %b } { neg %b }                 %d is %b, unless all of it is replaced
namespace plait::passes {

/// The most that may happen to an array on its way.
enum class Change : std::uint8_t { none, part, whole };

struct Alias {
  /// The position of an operand, or of a program's parameter.
  std::size_t source = 0;
  Change change = Change::none;
};
/// One for each result, or empty for an op that never has any.
using Aliases = std::vector<std::optional<Alias>>;

/// The result of a loop can alias only its own carry, and no two that a `cond` changes alias one operand.
Aliases aliases_of(const ir::Operation& operation);
Aliases aliases_of(const ir::Program& program);

inline bool is_unchanged(const std::optional<Alias>& alias) { return alias && alias->change == Change::none; }
inline bool is_changed(const std::optional<Alias>& alias) { return alias && alias->change != Change::none; }

/// Where a part of an array is taken out, written in a few places and put back, writes to the array itself.
ir::ProgramPtr lift_writes(const ir::Program& program);

/// For `vmap`. Gives `program` a last parameter, a boolean scalar. Where that is false, each of its loops ends at once,
/// and each result that `kept` marks as changed equals its source, at no more cost than the writes have.
ir::ProgramPtr predicate_writes(const ir::Program& program, const Aliases& kept);

/// The zeros from which a derivative's sum starts, as a `constant` that `Attr::rule` marks. The terms of such a sum may
/// be added in any order, unlike those of a user's.
ir::Operation empty_sum(const Type& type);
bool is_empty_sum(const ir::Instruction* instruction);
/// Where a sum of small parts in an `empty_sum` is added to an array, adds the parts to that array itself.
ir::ProgramPtr accumulate_in_place(const ir::ProgramPtr& program);

}  // namespace plait::passes
