#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tensor/emit.h"

namespace plait::fuzz {

using detail::Tensors;

enum class Kind : std::uint8_t {
  general,
  updates,  ///< Small reads and writes of a few arrays, in nested control flow. Its checks may fail.
};

/// A program that its seed determines.
struct RandomProgram {
  explicit RandomProgram(std::uint64_t seed, Kind kind = Kind::general);

  /// Random values for all of the parameters.
  Tensors arguments(std::uint64_t seed) const;
  /// The results of running one primitive at a time, with control flow in C++.
  Tensors eager_results(const Tensors& arguments) const;
  /// The same, or nothing if a check fails.
  std::optional<Tensors> eager_outcome(const Tensors& arguments) const;
  /// Where two lists of results differ by more than rounding can explain, or "".
  std::string difference(const Tensors& actual, const Tensors& expected) const;

  ir::ProgramPtr program;
  /// The first so many parameters are variables, and the first so many results are their next values.
  std::size_t variables = 0;
  std::vector<double> tolerances;
  bool non_finite = false;
};

/// Calls `check` with PLAIT_FUZZ_COUNT programs (else `count`), from the seed PLAIT_FUZZ_SEED (else 0) on. It stops at
/// the first that fails, and prints its seed and text.
void for_each_program(std::uint64_t count, const std::function<void(const RandomProgram&)>& check,
                      Kind kind = Kind::general);

/// Where two tensors first differ by more than `tolerance`, or "". NaN equals NaN.
std::string mismatch(const Tensor& actual, const Tensor& expected, double tolerance = 0);

}  // namespace plait::fuzz
