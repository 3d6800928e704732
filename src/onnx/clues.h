#pragma once

#include <cstdint>
#include <string>

#include "onnx/graph.h"

namespace plait::onnx {

/// What a tensor's elements and name say about where it came from. Training leaves elements that look random, and a
/// fresh weight has those or one number throughout. Anything else was made by a formula.
struct Clues {
  Clues(const std::string& name_in_file, const Tensor& tensor);

  Shape shape;
  /// Whether at most one axis is longer than 1.
  bool is_vector = false;
  /// The number in every element, if they are all equal.
  std::optional<double> uniform;

  /// An infinity, or a number as large as those that stand for it.
  bool has_huge = false;
  /// Two numbers in all, as in a mask.
  bool is_two_valued = false;
  /// Sines and cosines in equal parts, as in a table of positions.
  bool is_sinusoid = false;
  /// Like a fixed filter or transform: a few round numbers, a mirror image of itself, sines or cosines, or bands.
  bool is_regular = false;
  /// Each row only rises and falls once, as ramps, windows and lists of frequencies do.
  bool is_smooth = false;
  /// Whole numbers, halves and quarters, as in a grid.
  bool is_round = false;

  enum class Name : std::uint8_t {
    other,
    generated,  ///< By an exporter: "onnx::Mul_12", "val_3".
    weight,     ///< "norm.gamma", "cls_token".
    constant,   ///< "inv_freq", "causal_mask".
  };
  Name name = Name::other;
};

}  // namespace plait::onnx
