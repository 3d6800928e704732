#pragma once

#include "plait/tensor/tensor.h"

// `sigmoid`, `tanh` and `softmax` are among the ops.
namespace plait::nn {

/// max(x, 0). The gradient at 0 is 0.
[[nodiscard]] Tensor relu(const Tensor& x);
/// `relu`, held to at most 6.
[[nodiscard]] Tensor relu6(const Tensor& x);
/// x above 0, and `slope` times x elsewhere.
[[nodiscard]] Tensor leaky_relu(const Tensor& x, double slope = 0.01);
/// x above 0, and `alpha` (exp(x) - 1) elsewhere.
[[nodiscard]] Tensor elu(const Tensor& x, double alpha = 1);
/// x times the normal distribution function of x.
[[nodiscard]] Tensor gelu(const Tensor& x);
/// The usual approximation of `gelu` by `tanh`.
[[nodiscard]] Tensor gelu_tanh(const Tensor& x);
/// x sigmoid(x), also called swish.
[[nodiscard]] Tensor silu(const Tensor& x);
/// x relu6(x + 3) / 6.
[[nodiscard]] Tensor hard_swish(const Tensor& x);
/// log(1 + exp(x)), without overflow.
[[nodiscard]] Tensor softplus(const Tensor& x);
/// x tanh(softplus(x)).
[[nodiscard]] Tensor mish(const Tensor& x);

}  // namespace plait::nn
