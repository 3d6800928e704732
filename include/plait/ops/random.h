#pragma once

#include <cstdint>

#include "plait/ops/parameters.h"
#include "plait/tensor/variable.h"

// Sampling. Each element comes from Threefry-2x32-20 of a key and the element's row-major position, so a key gives
// the same bits eagerly and compiled, on every device.
namespace plait::random {

/// What one sample is drawn from: the next key of a generator, or a `u64` scalar, which gives the same sample each
/// time.
class Key {
 public:
  Key(const Generator& generator) : value_(generator.next_key()) {}
  Key(Tensor value);

  /// The key, as a `u64` scalar.
  const Tensor& value() const { return value_; }

 private:
  Tensor value_;
};

/// Integers whose bits are all random. With `u64` they serve as new keys.
[[nodiscard]] Tensor bits(const Key& key, const Shape& shape, DType dtype = u32);

/// Floats from `low` (or 0) up to but not including `high` (or 1). The bounds broadcast to `shape`, and numbers
/// must be finite in `dtype`.
[[nodiscard]] Tensor uniform(const Key& key, const Shape& shape, DType dtype = f32);
[[nodiscard]] Tensor uniform(const Key& key, const Shape& shape, Operand low, Operand high, DType dtype = f32);
/// Integers from `low` up to but not including `high`.
[[nodiscard]] Tensor integers(const Key& key, const Shape& shape, Operand low, Operand high, DType dtype = i32);

/// Normal floats with mean 0 and standard deviation 1.
[[nodiscard]] Tensor normal(const Key& key, const Shape& shape, DType dtype = f32);
/// Standard normal floats, given that they lie between `low` and `high`.
[[nodiscard]] Tensor truncated_normal(const Key& key, const Shape& shape, double low = -2, double high = 2,
                                      DType dtype = f32);

/// Booleans that are true with this probability, which broadcasts to `shape`.
[[nodiscard]] Tensor bernoulli(const Key& key, const Shape& shape, Operand probability = 0.5);
/// An `i32` position along `axis`, with the probabilities `softmax(logits, axis)`. A logit of -inf is never drawn.
[[nodiscard]] Tensor categorical(const Key& key, const Tensor& logits, std::int64_t axis = -1);

/// A gamma variate of scale 1 for each positive `alpha`. No gradient reaches `alpha`.
[[nodiscard]] Tensor gamma(const Key& key, const Tensor& alpha);
/// Probabilities along the last axis, from the Dirichlet distribution. An `alpha` of 0 gets probability 0.
[[nodiscard]] Tensor dirichlet(const Key& key, const Tensor& alpha);

/// The `i32` numbers from 0 to `count - 1`, or the entries of `x` along `axis`, in a random order.
[[nodiscard]] Tensor permutation(const Key& key, std::int64_t count);
[[nodiscard]] Tensor permutation(const Key& key, const Tensor& x, std::int64_t axis = 0);

}  // namespace plait::random
