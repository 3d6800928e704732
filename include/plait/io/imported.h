#pragma once

#include <string>

#include "plait/io/state.h"

// What files must know about the variables of an imported model, wherever in a tree those turn up.
namespace plait::detail {

struct Imported {
  /// Its name in the imported file.
  std::string name;
  /// Whether that file has its axes in PyTorch's order, and the variable in Plait's.
  bool is_transposed = false;

  // Plait 0.1 made a variable of each floating initializer with an axis, and trained all but batch norm's statistics.
  // These say how the checkpoints that it wrote differ.

  /// They lack this variable.
  bool is_new = false;
  /// Their optimizers trained it and today's do not, or the reverse.
  bool changed_role = false;
  /// The variable that stood for this one too, if any.
  std::string split_from;

  friend auto operator<=>(const Imported&, const Imported&) = default;
};

void note_imported(const Variable& variable, const Imported& facts);

/// Notes of `copy` what is known of `original`.
void copy_imported(const Variable& original, const Variable& copy);

bool is_transposed_import(const Variable& variable);

/// The entries of a checkpoint for `leaves`, as they would be today if Plait 0.1 wrote them. A variable that they lack
/// keeps its value, or takes that of the one that it was split from, and a constant's optimizer state is left out.
NamedTensors upgrade_imported(const StateLeaves<Tensor>& leaves, NamedTensors entries);

}  // namespace plait::detail
