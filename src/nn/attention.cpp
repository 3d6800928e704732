#include "plait/nn/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "nn/support.h"
#include "plait/ops/composites.h"
#include "plait/ops/ops.h"
#include "plait/transforms/jit.h"

namespace plait::nn {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// Which keys each query sees.
class Visibility {
 public:
  /// `scores` is [..., queries, keys].
  Visibility(const Tensor& mask, bool causal, const Shape& scores)
      : queries_(scores[scores.size() - 2]), keys_(scores.back()), causal_(causal && queries_ > 1) {
    if (mask.defined()) mask_ = mask.dtype() == boolean ? mask : mask != hidden;
  }

  bool hides_any() const { return (causal_ || mask_.defined()) && keys_ > 0; }
  bool varies_by_query() const { return causal_ || mask_.shape(-2) > 1; }

  /// Booleans that broadcast to the scores.
  Tensor seen() const {
    if (!causal_) return mask_;
    const Tensor earlier = arange(keys_) <= query_positions();
    return mask_.defined() ? earlier && mask_ : earlier;
  }

  /// Whether each query sees any of the keys that are `marked` in [..., 1, keys], as [..., queries or 1, 1].
  Tensor sees_any(const Tensor& marked) const {
    const Tensor open = mask_.defined() ? marked && mask_ : marked;
    return causal_ ? min(where(open, arange(keys_), keys_), -1, keepdims) <= query_positions()
                   : any(open, -1, keepdims);
  }

 private:
  Tensor query_positions() const { return expand_dims(arange(keys_ - queries_, keys_), -1); }

  std::int64_t queries_, keys_;
  bool causal_;
  Tensor mask_;
};

Shape scores_shape(const Shape& queries, const Shape& keys) {
  const auto batch = [](const Shape& shape) { return shape.slice(0, shape.size() - 2); };
  return broadcast_shapes("attention", batch(queries), batch(keys)) +
         Shape{queries[queries.size() - 2], keys[keys.size() - 2]};
}

/// Replaces what is infinite or NaN in `x` by 0, and returns which rows had any, as [..., rows, 1].
Tensor clear_nonfinite(Tensor& x) {
  const Tensor has_any = isnan(sum(stop_gradient(x) * 0, -1, keepdims));
  x = where(isfinite(x), x, 0);
  return has_any;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  const auto fits = [](std::int64_t a, std::int64_t b) { return a == b || a == 1; };
  return from.size() <= to.size() && std::equal(from.begin(), from.end(), to.end() - from.size(), fits);
}

/// The mask with the rank of the scores, and an entry for each key.
Tensor aligned_mask(const Tensor& mask, const Shape& scores) {
  if (is_integer(mask.dtype()) || !broadcasts_to(mask.shape(), scores)) {
    fail("attention: the mask must be booleans or floats that broadcast to ", scores, ", but is ", mask.type(),
         "; the axes are [..., heads, queries, keys], so one for padding is [batch, 1, 1, keys]");
  }
  const Shape shape = Shape::filled(scores.size() - mask.rank(), 1) + mask.shape();
  return broadcast_to(mask, shape.with(shape.size() - 1, scores.back()));
}

/// What a kernel for the gradient needs in order to make the weights again. `factor` is 1, or NaN for a spoiled query.
Tensor statistics_of(const Tensor& logits, const Tensor& factor, const Shape& output) {
  const Tensor x = stop_gradient(logits);
  if (x.size() == 0) return zeros(output.with(output.size() - 1, 2), x.dtype());
  const Tensor largest = maximum(max(x, -1, keepdims), finfo(x.dtype()).min);
  const Tensor total = sum(exp(x - largest), -1, keepdims);
  const Shape rows = output.with(output.size() - 1, 1);
  return concat({broadcast_to(largest, rows), broadcast_to(where(total == 0, 0, factor / total), rows)}, -1);
}

// A hidden key has weight 0, but matmuls would still meet its NaN, forward and backward. So they get finite operands,
// and the result of a query that really does see an infinity or NaN is made NaN afterwards.
std::vector<Tensor> weighted_values(Tensor q, Tensor k, Tensor v, const Tensor& scale, const Tensor& mask,
                                    bool causal) {
  const Visibility visibility(mask, causal, scores_shape(q.shape(), k.shape()));
  const auto scores = [&] { return matmul(q * scale, matrix_transpose(k)); };
  const auto mix = [&](const Tensor& weights) { return matmul(astype(weights, v.dtype()), v); };
  if (!visibility.hides_any()) {
    const Tensor logits = scores(), output = mix(softmax(logits));
    return {output, statistics_of(logits, ones({}, q.dtype()), output.shape())};
  }

  const Tensor seen = visibility.seen();
  Tensor spoiled = clear_nonfinite(q) && visibility.sees_any(ones({1, k.shape(-2)}, boolean));
  if (visibility.varies_by_query()) {
    const Tensor in_keys = clear_nonfinite(k);
    spoiled = spoiled || visibility.sees_any(matrix_transpose(in_keys || clear_nonfinite(v)));
  } else {
    k = where(matrix_transpose(seen), k, 0);
    v = where(matrix_transpose(seen), v, 0);
  }
  const bool adds = mask.defined() && mask.dtype() != boolean;
  const Tensor logits = where(seen, adds ? scores() + mask : scores(), hidden);
  Tensor weights = softmax(logits);
  // This changes no weight, but drops the gradient of a hidden one, which a huge value can make infinite.
  if (visibility.varies_by_query()) weights = where(seen, weights, 0);
  const Tensor factor = astype(where(spoiled, std::numeric_limits<double>::quiet_NaN(), 1), q.dtype());
  const Tensor output = mix(weights) * astype(factor, v.dtype());
  return {output, statistics_of(logits, factor, output.shape())};
}

Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values, const AttentionOptions& options) {
  const double scale = 1 / std::sqrt(static_cast<double>(queries.shape(-1)));
  const DType of_scores = result_type(result_type(queries, scale), keys.dtype());
  const DType dtype = result_type(of_scores, values.dtype()), wide = accumulator_of(of_scores);
  // The weights of many keys are too small for `f16`.
  std::vector operands = {astype(queries, wide), astype(keys, wide), astype(values, dtype == f16 ? f32 : dtype),
                          full({1, 1}, scale, wide)};
  if (options.mask.defined()) {
    const Tensor mask = aligned_mask(options.mask, scores_shape(queries.shape(), keys.shape()));
    operands.push_back(mask.dtype() == boolean ? mask : astype(mask, wide));
  }
  const auto body = [&](const std::vector<Tensor>& x) {
    return weighted_values(x[0], x[1], x[2], x[3], x.size() > 4 ? x[4] : Tensor(), options.causal);
  };
  return astype(detail::call_as_attention(operands, options.causal, body), dtype);
}

/// The queries of a group become one longer sequence if they all see the same keys, which are then read once. Otherwise
/// their heads get two axes, [key heads, queries for each], along the second of which the keys broadcast.
Tensor attend_in_groups(const Tensor& queries, const Tensor& keys, const Tensor& values, AttentionOptions options) {
  const std::int64_t heads = queries.shape(-3), key_heads = keys.shape(-3), count = queries.shape(-2);
  Tensor& mask = options.mask;
  if (mask.defined())
    mask = aligned_mask(mask, scores_shape(queries.shape(), keys.shape().with(keys.rank() - 3, heads)));
  const bool see_the_same =
      (!options.causal || count == 1) && (!mask.defined() || mask.shape(-3) * mask.shape(-2) == 1);
  if (see_the_same && values.rank() > 2 && values.shape(-3) == key_heads) {
    const auto regrouped = [](const Tensor& x, const Shape& rows) {
      return reshape(x, x.shape().slice(0, x.rank() - 3) + rows + Shape{x.shape(-1)});
    };
    const Tensor longer = regrouped(queries, {key_heads, heads / key_heads * count});
    return regrouped(attend(longer, keys, values, {.mask = mask}), {heads, count});
  }
  const auto grouped = [&](const Tensor& x) {
    if (x.rank() < 3) return x;
    const Shape split = x.shape(-3) == heads ? Shape{key_heads, heads / key_heads} : Shape{x.shape(-3), 1};
    return reshape(x, x.shape().slice(0, x.rank() - 3) + split + x.shape().slice(x.rank() - 2, x.rank()));
  };
  if (mask.defined()) mask = grouped(mask);
  return flatten(attend(grouped(queries), grouped(keys), grouped(values), options), -4, -3);
}

Tensor embed_and_attend(Tensor queries, Tensor keys, const Tensor& values, const AttentionOptions& options) {
  if (options.rotary) {
    const std::int64_t count = keys.shape(-2);
    queries = rotary_embedding(queries, arange(count - queries.shape(-2), count), *options.rotary);
    keys = rotary_embedding(keys, {}, *options.rotary);
  }
  const bool is_grouped =
      queries.rank() > 2 && keys.rank() > 2 && keys.shape(-3) > 0 && queries.shape(-3) > keys.shape(-3);
  if (!is_grouped) return attend(queries, keys, values, options);
  if (queries.shape(-3) % keys.shape(-3) != 0) {
    fail("attention: the keys' ", keys.shape(-3), " heads must divide the queries' ", queries.shape(-3));
  }
  return attend_in_groups(queries, keys, values, options);
}

Tensor rotate_pairs(const Tensor& x, const Tensor& positions, const Rotary& rotary) {
  const std::int64_t half = x.shape(-1) / 2;
  const Tensor wide = widened(x);
  const Tensor exponents = astype(arange(half), wide.dtype()) / half;
  const Tensor angles = expand_dims(astype(positions, wide.dtype()), -1) * pow(rotary.base, -exponents);
  // Each feature meets its partner along an axis of two.
  const int axis = rotary.interleaved ? -1 : -2;
  const Tensor pairs =
      reshape(wide, x.shape().slice(0, x.rank() - 1) + (rotary.interleaved ? Shape{half, 2} : Shape{2, half}));
  const Tensor turned =
      pairs * stack({cos(angles), cos(angles)}, axis) + flip(pairs, axis) * stack({-sin(angles), sin(angles)}, axis);
  return astype(reshape(turned, x.shape()), is_half(x.dtype()) ? x.dtype() : wide.dtype());
}

/// [..., heads, positions, width / heads], for [..., positions, width].
Shape shape_by_heads(const Tensor& x, std::int64_t heads) {
  if (x.rank() < 2) fail("MultiHeadAttention: inputs must be [..., positions, width], but one is ", x.type());
  return x.shape().slice(0, x.rank() - 2) + Shape{heads, x.shape(-2), x.shape(-1) / heads};
}

Tensor attend_by_heads(const std::vector<Tensor>& qkv, std::int64_t heads, const AttentionOptions& options) {
  const std::int64_t size = shape_by_heads(qkv[0], heads).back();
  const auto split_heads = [&](const Tensor& x) {
    const Shape shape = shape_by_heads(x, x.shape(-1) / size);
    return swapaxes(reshape(x, x.shape().slice(0, x.rank() - 1) + Shape{x.shape(-1) / size, shape.back()}), -2, -3);
  };
  const Tensor queries = split_heads(qkv[0]);
  const Tensor keys = split_heads(qkv[1]);
  return flatten(swapaxes(attention(queries, keys, split_heads(qkv[2]), options), -2, -3), -2, -1);
}

/// The outputs of `qkv` that are the queries (0), the keys (1) or the values (2).
Slice columns_of(const Dense& qkv, int part) {
  const std::int64_t width = qkv.weight.shape()[0], key_width = (qkv.weight.shape()[1] - width) / 2;
  return slice(part == 0 ? 0 : width + (part - 1) * key_width, width + part * key_width);
}

/// The positions that take part in any head as queries, and as keys, each as [..., positions, 1]. The others get zeros
/// before they are projected, or a NaN there would reach the gradient of the weights.
std::pair<Tensor, Tensor> positions_in_use(const Tensor& x, const Tensor& memory, std::int64_t heads,
                                           const Tensor& mask) {
  const Shape scores = scores_shape(shape_by_heads(x, heads), shape_by_heads(memory, heads));
  const Tensor seen = Visibility(aligned_mask(mask, scores), false, scores).seen();
  return {expand_dims(any(seen, {-3, -1}), -1), expand_dims(any(seen, {-3, -2}), -1)};
}

}  // namespace

Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const Rotary& rotary) {
  static const auto op = detail::jit_pure("nn.rotary_embedding", rotate_pairs);
  if (x.rank() < 2 || x.shape(-1) % 2 != 0) {
    fail("rotary_embedding: the input must be [..., positions, features] with an even number of features, but is ",
         x.type());
  }
  if (!(rotary.base > 0)) fail("rotary_embedding: the base must be positive, but is ", rotary.base);
  const Shape rows = x.shape().slice(0, x.rank() - 1);
  if (positions.defined() && !broadcasts_to(positions.shape(), rows)) {
    fail("rotary_embedding: the positions must broadcast to ", rows, ", but are ", positions.type());
  }
  return op(x, positions.defined() ? positions : arange(rows.back()), rotary);
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, const AttentionOptions& options) {
  static const auto op = detail::jit_pure("nn.attention", embed_and_attend);
  if (queries.rank() < 2 || keys.rank() < 2 || values.rank() < 2 || queries.shape(-1) != keys.shape(-1) ||
      keys.shape(-2) != values.shape(-2)) {
    fail("attention: queries, keys and values must be [..., q, d], [..., k, d] and [..., k, e], but are ",
         queries.type(), ", ", keys.type(), " and ", values.type());
  }
  return op(queries, keys, values, options);
}

MultiHeadAttention::MultiHeadAttention(std::int64_t width, std::int64_t head_count, const random::Generator& generator,
                                       const WeightOptions& weights)
    : MultiHeadAttention(width, head_count, head_count, generator, weights) {}

MultiHeadAttention::MultiHeadAttention(std::int64_t width, std::int64_t head_count, std::int64_t key_head_count,
                                       const random::Generator& generator, const WeightOptions& weights)
    : heads(head_count) {
  check_positive("MultiHeadAttention", {width, heads, key_head_count});
  if (width % heads != 0) fail("MultiHeadAttention: ", heads, " heads must divide the width, ", width);
  if (heads % key_head_count != 0)
    fail("MultiHeadAttention: ", key_head_count, " key heads must divide the ", heads, " heads");
  qkv = Dense(width, width + 2 * key_head_count * (width / heads), generator, weights);
  out = Dense(width, width, generator, weights);
}

Tensor MultiHeadAttention::operator()(const Tensor& x, const AttentionOptions& options) const {
  settings_watch.read();
  check_channels("MultiHeadAttention", x, qkv.weight.shape()[0]);
  Tensor used = x;
  if (options.mask.defined()) {
    const auto [asks, answers] = positions_in_use(x, x, heads, options.mask);
    // Padding that is hidden only as a key still asks, and a NaN there would reach the weights' gradients.
    used = where(answers || (asks && isfinite(x)), x, 0);
  }
  const Tensor all = qkv(used);
  const auto part = [&](int index) { return all[{ellipsis, columns_of(qkv, index)}]; };
  return out(attend_by_heads({part(0), part(1), part(2)}, heads, options));
}

Tensor MultiHeadAttention::cross(const Tensor& x, const Tensor& memory, const AttentionOptions& options) const {
  settings_watch.read();
  const std::int64_t width = qkv.weight.shape()[0];
  for (const Tensor& source : {x, memory}) check_channels("MultiHeadAttention", source, width);
  const auto project = [&](const Tensor& source, int part) {
    const Slice columns = columns_of(qkv, part);
    const Tensor product = matmul(qkv.precision(source), qkv.precision(qkv.weight.value()[{slice(), columns}]));
    return qkv.bias.defined() ? product + qkv.precision(qkv.bias.value()[columns]) : product;
  };
  Tensor asking = x;
  Tensor asked = memory;
  if (options.mask.defined()) {
    const auto [asks, answers] = positions_in_use(x, memory, heads, options.mask);
    asking = where(asks, x, 0);
    asked = where(answers, memory, 0);
  }
  return out(attend_by_heads({project(asking, 0), project(asked, 1), project(asked, 2)}, heads, options));
}

}  // namespace plait::nn
