#pragma once

#include <cstdint>

#include "plait/transforms/recording.h"

// Whether a function mixes the rows of its batch, by experiment. It runs on two batches, A and B, and on the two that
// join half of one to half of the other. Each row of those must come out as it did in A or in B.
//
// A test of the program's structure would refuse right networks, such as one that loops until all rows are done.
namespace plait::detail {

enum class Mixing : std::uint8_t {
  unknown,  ///< The function refused the batches, or gave the same for both.
  absent,
  present,
};

/// A and B are made up from `batch`, by small changes. Both functions need two rows or more.
Mixing probe_with_made_up_rows(const Recording& recording, const Tensors& batch);
/// A is `batch`, and B its rows in reverse.
Mixing probe_with_own_rows(const Recording& recording, const Tensors& batch);

bool has_different_rows(const Tensors& batch);

}  // namespace plait::detail
