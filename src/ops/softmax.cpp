// `softmax` and its relatives. They keep their digits, and those of their slopes, as one probability nears 1.

#include <cmath>
#include <limits>

#include "ops/reduction.h"
#include "plait/ops/reductions.h"

namespace plait {

namespace {

using detail::fuse;
using detail::Reduction;
using ir::Op;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// What `softmax` and its relatives share. Taking away the largest element keeps exp in range and changes no result.
struct Exponentials {
  Exponentials(const Reduction& reduction, const Tensor& x) : over(reduction), logits(x) {
    const auto finite = [](const Tensor& v) { return minimum(maximum(v, finfo(v.dtype()).min), finfo(v.dtype()).max); };
    peak = fuse(finite, over.kept(Op::max, stop_gradient(x)));
    // A term that would be subnormal beside the largest, which is 1, becomes 0. Such numbers are slow.
    const auto term = [](const Tensor& v, const Tensor& shift) {
      const Tensor exponent = v - shift;
      return exp(where(exponent < std::log(finfo(v.dtype()).smallest_normal), -infinity, exponent));
    };
    terms = fuse(term, x, peak);
    total = over.kept(Op::add, terms);
  }

  Tensor probabilities() const {
    // The total is 0 only if all terms are masked. Dividing by 1 then keeps NaN out.
    return terms * fuse([](const Tensor& v) { return 1 / where(v == 0, 1, v); }, total);
  }

  /// The total less 1, or 0 if all terms are masked. The largest term is 1, and would hide the digits of small ones.
  Tensor excess() const {
    const Tensor others = over.kept(Op::add, fuse([](const Tensor& v) { return where(v == 1, v - 1, v); }, terms));
    return fuse([](const Tensor& all, const Tensor& rest) { return where(all < 2, rest, all - 1); }, total, others);
  }

  Tensor log_probabilities() const {
    // The peak goes first: added to the logarithm, a large one would round it away.
    const auto formula = [](const Tensor& logit, const Tensor& top, const Tensor& rest) { return logit - top - rest; };
    return fuse(formula, logits, peak, log1p(excess()));
  }

  /// `t` less its mean under the probabilities. A second round restores what the first cancels for a probability
  /// near 1.
  Tensor centred(Tensor t) const {
    const Tensor weights = probabilities();
    for (int round = 0; round < 2; ++round) t -= over.kept(Op::add, weights * t);
    return t;
  }

  /// The transpose of that, in one round.
  Tensor centred_back(const Tensor& t) const {
    const Tensor plain = t - exp(log_probabilities()) * over.kept(Op::add, t);
    // An element with over half of the probability takes its value from sums that leave it out.
    const Tensor rest = excess();
    const Tensor leads = logits == where(rest < 1, peak, std::numeric_limits<double>::quiet_NaN());
    const Tensor exact = (t * rest - over.kept(Op::add, where(leads, 0, t))) * (1 / (1 + rest));
    return where(leads, plain - stop_gradient(plain) + stop_gradient(exact), plain);
  }

  const Reduction& over;
  Tensor logits, peak, terms, total;
};

}  // namespace

Tensor logsumexp(const Tensor& x, const Axes& axes, KeepDims keep) {
  const Reduction over("logsumexp", x, axes, keep);
  return over.run_on_floats(x, [&](const Tensor& v) {
    const Exponentials parts(over, v);
    const auto formula = [](const Tensor& total, const Tensor& excess, const Tensor& peak) {
      return where(total == 0, -infinity, peak + log1p(excess));
    };
    return over.finish(fuse(formula, parts.total, parts.excess(), parts.peak));
  });
}

Tensor softmax(const Tensor& x, const Axes& axes) {
  const Reduction over("softmax", x, axes, keepdims);
  // The Jacobian is symmetric.
  const auto rule = [&](const Tensor& v, const Tensor& t) {
    const Exponentials parts(over, v);
    return parts.probabilities() * parts.centred(t);
  };
  return over.run_on_floats(x, [&](const Tensor& v) { return Exponentials(over, v).probabilities(); }, rule, rule);
}

Tensor log_softmax(const Tensor& x, const Axes& axes) {
  const Reduction over("log_softmax", x, axes, keepdims);
  const auto body = [&](const Tensor& v) { return Exponentials(over, v).log_probabilities(); };
  return over.run_on_floats(
      x, body, [&](const Tensor& v, const Tensor& t) { return Exponentials(over, v).centred(t); },
      [&](const Tensor& v, const Tensor& t) { return Exponentials(over, v).centred_back(t); });
}

}  // namespace plait
