#include "plait/nn/activations.h"

#include <cmath>
#include <numbers>
#include <vector>

#include "nn/support.h"
#include "plait/ops/dtypes.h"
#include "plait/ops/elementwise.h"
#include "plait/transforms/custom_op.h"
#include "plait/transforms/jit.h"

namespace plait::nn {
namespace {

/// Runs a chain of ops as one compiled loop, in eager code too. Each lambda's type gets a function of its own.
template <class Body, class... Settings>
Tensor fused(const char* name, Body /*body*/, const Tensor& x, Settings... settings) {
  static const auto function = detail::jit_pure(name, [](const Tensor& input, Settings... given) {
    return in_full_precision(input, [&](const Tensor& z) { return Body()(z, given...); });
  });
  return function(x, settings...);
}

/// The same for a few cheap ops, which are worth compiling for one shape only when it is large.
template <class Body, class... Settings>
Tensor fused_if_large(const char* name, Body body, const Tensor& x, Settings... settings) {
  static const auto function =
      detail::jit_pure(name, [](const Tensor& input, Settings... given) { return Body()(input, given...); });
  return x.size() < (1 << 16) ? body(x, settings...) : function(x, settings...);
}

/// The normal distribution beyond x >= 0, which keeps its digits far out where 1 - erf has none.
struct NormalTail {
  explicit NormalTail(const Tensor& x) : distance(minimum(x, 40)), bell(exp(-0.5 * distance * distance)) {
    // Minimax fits of relative error, as far as `bell` is not 0: to 7e-9 for `f32` and 6e-17 for `f64`.
    if (x.dtype() == f64) {
      ratio = polyval({1.3803110290614329e-6, 3.7137497720901773e-5, 0.00048916827765324991, 0.004080874416194586,
                       0.023583485332123541, 0.097574178424866444, 0.28905841172228809, 0.59366863139773183,
                       0.77461798716916763, 0.5},
                      distance) /
              polyval({3.4599266532408428e-6, 9.3089901834095808e-5, 0.0012296229626730138, 0.010322325087379345,
                       0.060334274760050976, 0.25462523808290711, 0.78125953827081652, 1.7131572069882064,
                       2.5600685001282393, 2.347120535141194, 1.0},
                      distance);
    } else {
      ratio = polyval({0.00412216196, 0.0406883835, 0.183421821, 0.438582861, 0.5}, distance) /
              polyval({0.0103326135, 0.101996893, 0.469956413, 1.2033365, 1.67505058, 1.0}, distance);
    }
  }

  /// The probability is `bell * ratio`, and the density is `bell` over sqrt(2 pi).
  Tensor distance, bell, ratio;
};

/// `x * gate`, for a gate that is 0 in any dtype once x is below -1000. The result at -inf is then 0 too.
Tensor gated(const Tensor& x, const Tensor& gate) { return maximum(astype(x, gate.dtype()), -1000) * gate; }

}  // namespace

Tensor relu(const Tensor& x) {
  // Comparing this way round lets NaN through.
  return fused_if_large("nn.relu", [](const Tensor& z) { return where(z <= 0, 0, z); }, x);
}

Tensor relu6(const Tensor& x) {
  const auto body = [](const Tensor& z) {
    const Tensor positive = relu(z);
    return where(positive >= 6, 6, positive);
  };
  return fused_if_large("nn.relu6", body, x);
}

Tensor leaky_relu(const Tensor& x, double slope) {
  const auto body = [](const Tensor& z, double factor) { return where(z > 0, z, z * factor); };
  return fused_if_large("nn.leaky_relu", body, x, slope);
}

Tensor elu(const Tensor& x, double alpha) {
  const auto body = [](const Tensor& z, double scale) { return where(z > 0, z, scale * expm1(z)); };
  return fused("nn.elu", body, x, alpha);
}

Tensor gelu(const Tensor& x) {
  const auto body = [](const Tensor& input) {
    const Tensor z = widened(input);
    const NormalTail tail(abs(z));
    return astype(maximum(z, 0) - tail.distance * tail.ratio * tail.bell,
                  is_half(input.dtype()) ? input.dtype() : z.dtype());
  };
  const auto rule = [](const Tensor& input, const Tensor& y, const std::vector<Tensor>& tangents) {
    const Tensor z = widened(input);
    const NormalTail tail(where(z > 0, z, -z));  // Unlike `abs`, this keeps the second derivative at 0.
    const Tensor below = (tail.ratio - tail.distance * (std::numbers::inv_sqrtpi / std::numbers::sqrt2)) * tail.bell;
    return astype(tangents[0] * where(z > 0, 1 - below, below), y.dtype());
  };
  static const auto op = custom_op("nn.gelu", body).without_rechecks().with_jvp(rule);
  return op(x);
}

Tensor gelu_tanh(const Tensor& x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel. Beyond 30 it is 0 or 1 in any dtype.
  const auto body = [](const Tensor& z) {
    const Tensor near = clip(z, -30, 30);
    return gated(z, sigmoid(std::sqrt(8 / std::numbers::pi) * near * (1 + 0.044715 * near * near)));
  };
  return fused("nn.gelu_tanh", body, x);
}

Tensor silu(const Tensor& x) {
  const auto body = [](const Tensor& z) {
    return in_full_precision(z, [](const Tensor& v) { return gated(v, sigmoid(v)); });
  };
  return fused_if_large("nn.silu", body, x);
}

Tensor hard_swish(const Tensor& x) {
  return fused("nn.hard_swish", [](const Tensor& z) { return gated(z, relu6(z + 3) * (1.0 / 6)); }, x);
}

Tensor softplus(const Tensor& x) { return logaddexp(x, 0); }

Tensor mish(const Tensor& x) {
  // tanh(log(1 + e)) is n / (n + 2) for n = e * (e + 2), which takes one exponential. From 20 on it is 1 in any dtype.
  const auto body = [](const Tensor& z) {
    const Tensor e = exp(minimum(z, 20));
    const Tensor n = e * (e + 2);
    const Tensor inverse = 1 / (n + 2);
    return gated(z, where(z > 0, 1 - 2 * inverse, n * inverse));  // The slope of the quotient cancels as it nears 1.
  };
  return fused("nn.mish", body, x);
}

}  // namespace plait::nn
