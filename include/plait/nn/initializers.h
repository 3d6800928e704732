#pragma once

#include <functional>

#include "plait/tensor/variable.h"

// Starting values for weights of shape [space..., inputs, outputs]. The fan-in is the inputs times the size of the
// space, and the fan-out likewise.
namespace plait::nn {

/// Any of the functions below, or one like them.
using Initializer = std::function<Tensor(const random::Generator&, const Shape&)>;

/// Variance 2 / (fan-in + fan-out).
[[nodiscard]] Tensor glorot_uniform(const random::Generator& generator, const Shape& shape);
[[nodiscard]] Tensor glorot_normal(const random::Generator& generator, const Shape& shape);

/// Variance 2 / fan-in, for deep stacks of ReLU.
[[nodiscard]] Tensor he_uniform(const random::Generator& generator, const Shape& shape);
[[nodiscard]] Tensor he_normal(const random::Generator& generator, const Shape& shape);

/// Variance 1 / fan-in.
[[nodiscard]] Tensor lecun_uniform(const random::Generator& generator, const Shape& shape);
[[nodiscard]] Tensor lecun_normal(const random::Generator& generator, const Shape& shape);

/// As a [fan-in, outputs] matrix, it has orthonormal columns or rows, whichever are fewer.
[[nodiscard]] Tensor orthogonal(const random::Generator& generator, const Shape& shape);

}  // namespace plait::nn
