#include "onnx/idioms.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "plait/nn/activations.h"
#include "plait/nn/attention.h"
#include "plait/nn/normalization.h"
#include "plait/ops/dtypes.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"

namespace plait::onnx {
namespace {

using Match = std::optional<Value>;

/// The inputs of the node that made `x`, if it is an `op`.
const Values* made_by(const Value& x, std::string_view op) {
  return x.source != nullptr && x.source->node != nullptr && x.source->node->op == op ? &x.source->inputs : nullptr;
}

bool same(const Value& a, const Value& b) { return a.source != nullptr && a.source == b.source; }

std::optional<double> number_in(const Value& x) {
  const std::optional<Scalar> number = x.scalar();
  return number ? std::optional(number->as<double>()) : std::nullopt;
}

/// Whether two constants differ only by rounding to the dtype of `x`.
bool agree(double a, double b, const Value& x) {
  return std::abs(a - b) <= std::abs(b) * finfo(x.dtype()).eps * (size_of(x.dtype()) > 2 ? 16 : 1);
}

/// Tries the two inputs of a commutative `op` in both orders.
Match either_way(const Value& x, std::string_view op, detail::FunctionRef<Match(const Value&, const Value&)> match) {
  const Values* inputs = made_by(x, op);
  if (inputs == nullptr) return std::nullopt;
  const Match found = match((*inputs)[0], (*inputs)[1]);
  return found ? found : match((*inputs)[1], (*inputs)[0]);
}

/// A value as a number times other values, however the graph grouped them.
struct Product {
  double coefficient = 1;
  Values factors;

  /// Without `split`, only numbers are taken out, which leaves one factor.
  explicit Product(const Value& x, bool split = true) { take_apart(x, split, 4); }

  bool is(double wanted, const Value& base, std::size_t power) const {
    return agree(coefficient, wanted, base) && factors.size() == power &&
           std::ranges::all_of(factors, [&](const Value& factor) { return same(factor, base); });
  }

 private:
  void take_apart(const Value& x, bool split, int depth) {
    const Values* product = depth > 0 ? made_by(x, "Mul") : nullptr;
    const Values* quotient = depth > 0 ? made_by(x, "Div") : nullptr;
    const Values* power = split ? made_by(x, "Pow") : nullptr;
    const double exponent = power == nullptr ? 0 : number_in((*power)[1]).value_or(0);
    if (number_in(x)) {
      coefficient *= *number_in(x);
    } else if (product != nullptr && (split || number_in((*product)[0]) || number_in((*product)[1]))) {
      for (const Value& factor : *product) take_apart(factor, split, depth - 1);
    } else if (quotient != nullptr && number_in((*quotient)[1])) {
      coefficient /= *number_in((*quotient)[1]);
      take_apart((*quotient)[0], split, depth - 1);
    } else if (exponent == 2 || exponent == 3) {
      factors.insert(factors.end(), static_cast<std::size_t>(exponent), (*power)[0]);
    } else {
      factors.push_back(x);
    }
  }
};

/// Whether `y` is sqrt(2 / pi) (x + 0.044715 x^3).
bool is_gelu_cubic(const Value& y, const Value& x) {
  const Product scaled(y);
  if (scaled.factors.size() != 1 || !agree(scaled.coefficient, std::sqrt(2 / std::numbers::pi), x)) return false;
  return either_way(scaled.factors[0], "Add",
                    [&](const Value& linear, const Value& cubic) {
                      return same(linear, x) && Product(cubic).is(0.044715, x, 3) ? Match(x) : std::nullopt;
                    })
      .has_value();
}

/// 0.5 x (1 + erf(x / sqrt(2))), or its approximation by tanh.
Match gelu(const Value& y) {
  const Product product(y);
  if (product.factors.size() != 2 || product.coefficient != 0.5) return std::nullopt;
  const auto gated = [](const Value& x, const Value& gate) {
    return either_way(gate, "Add", [&](const Value& one, const Value& curve) -> Match {
      if (number_in(one) != 1 || x.dtype() != curve.dtype()) return std::nullopt;
      if (const Values* in = made_by(curve, "Erf"); in && Product(in->front()).is(1 / std::numbers::sqrt2, x, 1)) {
        return x.with(nn::gelu(x.stored()));
      }
      if (const Values* in = made_by(curve, "Tanh"); in && is_gelu_cubic(in->front(), x)) {
        return x.with(nn::gelu_tanh(x.stored()));
      }
      return std::nullopt;
    });
  };
  const Match found = gated(product.factors[0], product.factors[1]);
  return found ? found : gated(product.factors[1], product.factors[0]);
}

/// x tanh(softplus(x)).
Match mish(const Value& y) {
  return either_way(y, "Mul", [](const Value& x, const Value& gate) -> Match {
    const Values* curve = made_by(gate, "Tanh");
    const Values* soft = curve != nullptr ? made_by(curve->front(), "Softplus") : nullptr;
    return soft != nullptr && same(soft->front(), x) ? Match(x.with(nn::mish(x.stored()))) : std::nullopt;
  });
}

/// What `y` is the mean of, if that is over the last axis alone.
Match averaged(const Value& y) {
  const Values* in = made_by(y, "ReduceMean");
  if (in == nullptr || y.rank() == 0 || y.rank() != in->front().rank()) return std::nullopt;
  return y.shape() == in->front().shape().with(y.rank() - 1, 1) ? Match(in->front()) : std::nullopt;
}

/// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) * weight + bias, where the bias may be undefined.
Match layer_norm(const Value& scaled, const Value& bias) {
  return either_way(scaled, "Mul", [&](const Value& standard, const Value& weight) -> Match {
    const Values* quotient = made_by(standard, "Div");
    if (quotient == nullptr) return std::nullopt;
    const Value& centred = (*quotient)[0];
    const Values* difference = made_by(centred, "Sub");
    const Values* root = made_by((*quotient)[1], "Sqrt");
    if (difference == nullptr || root == nullptr) return std::nullopt;
    const Value& x = (*difference)[0];
    if (!same(averaged((*difference)[1]).value_or(Value()), x) || weight.shape() != Shape{x.shape().back()} ||
        (bias.defined() && bias.shape() != weight.shape())) {
      return std::nullopt;
    }
    return either_way(root->front(), "Add", [&](const Value& variance, const Value& epsilon) -> Match {
      const Match squares = averaged(variance);
      if (!squares || !number_in(epsilon) || !Product(*squares).is(1, centred, 2)) return std::nullopt;
      return nn::layer_norm(x.tensor(), weight.tensor(), bias.defined() ? bias.tensor() : Tensor(),
                            *number_in(epsilon));
    });
  });
}

/// What `y` is the softmax of, if that is over the last axis alone.
Match logits_of(const Value& y) {
  // PyTorch clears the NaN of a query that sees no key, for which `nn::attention` gives zeros anyway.
  const Values* choice = made_by(y, "Where");
  const Values* tested = choice != nullptr ? made_by(choice->front(), "IsNaN") : nullptr;
  const bool clears = tested != nullptr && number_in((*choice)[1]) == 0 && same(tested->front(), (*choice)[2]);
  const Value& weights = clears ? (*choice)[2] : y;
  const Values* in = made_by(weights, "Softmax");
  if (in == nullptr) return std::nullopt;
  const auto axis = std::get<std::int64_t>(weights.source->node->attributes.at("axis"));
  return axis == -1 || axis == weights.rank() - 1 ? Match(in->front()) : std::nullopt;
}

/// softmax(scale queries keys' + mask) values, where the scale may be spread over the product and its operands.
Match attention(const Value& y) {
  const Values* in = made_by(y, "MatMul");
  const Match logits = in != nullptr ? logits_of(in->front()) : std::nullopt;
  if (!logits) return std::nullopt;
  const auto attend = [&](const Value& scores, const Value& mask) -> Match {
    const Product outer(scores, false);
    const Values* pair = outer.factors.size() == 1 ? made_by(outer.factors[0], "MatMul") : nullptr;
    if (pair == nullptr || outer.factors[0].shape() != logits->shape()) return std::nullopt;
    const Product queries((*pair)[0], false);
    const Product keys((*pair)[1], false);
    const auto is_matrix = [](const Product& x) { return x.factors.size() == 1 && x.factors[0].rank() >= 2; };
    if (!is_matrix(queries) || !is_matrix(keys) || (*in)[1].rank() < 2) return std::nullopt;

    // `nn::attention` divides by the root of the width itself.
    const Tensor q = queries.factors[0].tensor();
    const double rest = outer.coefficient * queries.coefficient * keys.coefficient * std::sqrt(q.shape(-1));
    const int rank = keys.factors[0].rank();
    const Tensor k = keys.factors[0].in_layout(Dims::range(0, rank - 2) + Dims{rank - 1, rank - 2});
    return nn::attention(agree(rest, 1, y) ? q : q * rest, k, (*in)[1].tensor(),
                         {.mask = mask.defined() ? mask.tensor() : Tensor()});
  };
  const Match masked = either_way(*logits, "Add", attend);
  return masked ? masked : attend(*logits, {});
}

}  // namespace

Value with_idioms(const Value& value) {
  if (value.is_sequence() || !is_floating(value.dtype())) return value;
  Match found = gelu(value);
  if (!found) found = mish(value);
  if (!found) found = layer_norm(value, {});
  if (!found) found = either_way(value, "Add", [](const Value& a, const Value& b) { return layer_norm(a, b); });
  if (!found) found = attention(value);
  // A number of a higher rank than the other operands widens the result.
  if (!found || found->type() != value.type()) return value;
  found->source = value.source;
  return *found;
}

}  // namespace plait::onnx
