// One head's attention, a tile of queries by a block of keys at a time. Scores lie as [keys, queries], so vectors run
// along the queries: the softmax needs no sum across lanes, and any number of features fills them.
//
// Going forward, each query keeps its largest score so far, the sum of exp(score - largest), and the sum of the values
// with those weights. A larger score scales both sums down. The backward pass makes the weights again from the final
// largest score and sum, which are the statistics.
//
// A hidden key has weight 0, but the matmuls would still meet its NaN. So a key that all queries miss becomes zeros.
// Where only some do, the copies are made finite, and a key that was not makes the scores that are seen NaN instead.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/conv_shape.h"
#include "backends/cpu/kernels/highway_targets.h"
#include "backends/cpu/kernels/transpose.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/attention_tiles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> tag;
using Vector = hn::Vec<decltype(tag)>;
constexpr std::int64_t lanes = hn::MaxLanes(tag);

constexpr float hidden = -std::numeric_limits<float>::infinity();
/// The distance between rows that have an entry for each query of a tile.
constexpr std::int64_t across = odd_lines(query_tile);
/// So many tiles share each copy of a block of keys.
constexpr std::int64_t most_tiles = 6;

constexpr std::int64_t in_vectors(std::int64_t count) { return (count + lanes - 1) / lanes * lanes; }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(tag, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, tag, to); }

/// exp(x) / 2^shift for x <= 0. What would be subnormal, and so slow, is 0.
HWY_INLINE Vector shifted_exp(Vector x, int shift) {
  const Vector least = hn::Set(tag, static_cast<float>(shift - 127) * std::numbers::ln2_v<float>);
  // On x86, the second operand wins if either is NaN.
  x = HWY_ARCH_X86 ? hn::Max(least, x) : hn::IfThenElse(hn::Lt(x, least), least, x);
  // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits, here with the exponent's bias.
  const Vector offset = hn::Set(tag, 0x1.8p23F + static_cast<float>(127 - shift)),
               log2e = hn::Set(tag, std::numbers::log2e_v<float>);
  const Vector whole = hn::MulAdd(x, log2e, offset);
  const Vector fraction = hn::MulAdd(x, log2e, hn::Sub(offset, whole));
  // A minimax fit of 2^f for f up to 1/2 in size, which is 1 at 0.
  Vector power = hn::Set(tag, 0.00132647271F);
  HWY_UNROLL(5)
  for (const float next : {0.00967151265F, 0.0555073374F, 0.240222421F, 0.693146978F, 1.0F})
    power = hn::MulAdd(power, fraction, hn::Set(tag, next));
  return hn::Mul(power, hn::BitCast(tag, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<decltype(tag)>(), whole))));
}

/// `result` [rows, columns] is, or gains, `lhs` [rows, depth] times `rhs`, whose rows are whole vectors.
void multiply(Rows result, bool adds, const float* lhs, std::int64_t lhs_stride, std::int64_t lhs_step, Rows rhs,
              std::int64_t rows, std::int64_t depth, std::int64_t columns) {
  const std::int64_t panel = lanes * tile_width().vectors;
  for (std::int64_t column = 0; column < columns; column += panel) {
    multiply_packed({.result = result[0] + column,
                     .result_stride = result.stride,
                     .lhs = lhs,
                     .lhs_stride = lhs_stride,
                     .panel = rhs[0] + column,
                     .panel_step = rhs.stride,
                     .vector_gap = lanes,
                     .rows = rows,
                     .depth = depth,
                     .columns = std::min(panel, columns - column),
                     .adds = adds,
                     .lhs_step = lhs_step});
  }
}

/// `to` gets `rows` by `columns`.
void transpose(Rows to, Rows from, std::int64_t rows, std::int64_t columns) {
  transpose_words(static_cast<std::uint32_t*>(to.data), to.stride, static_cast<const std::uint32_t*>(from.data),
                  from.stride, rows, columns);
}

/// Calls `change(vector)` on each of a row's `count` floats, and stores whole vectors.
HWY_INLINE void copy_row(float* to, const float* from, std::int64_t count, const auto& change) {
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) store(change(load(from + i)), to + i);
  if (i < count) store(change(hn::LoadN(tag, from + i, count - i)), to + i);
}

/// Copies a row, with 0 for what is not finite. Returns 0, or NaN if there was any such.
HWY_INLINE float copy_finite(float* to, const float* from, std::int64_t count) {
  auto spoiled = hn::MaskFalse(tag);
  copy_row(to, from, count, [&](Vector x) HWY_ATTR {
    spoiled = hn::Or(spoiled, hn::Not(hn::IsFinite(x)));
    return hn::IfThenElseZero(hn::IsFinite(x), x);
  });
  return hn::AllFalse(tag, spoiled) ? 0 : std::numeric_limits<float>::quiet_NaN();
}

/// Stores `from` times `factor` in a row of exactly `count` floats, or adds it.
HWY_INLINE void write_row(float* to, const float* from, std::int64_t count, float factor, bool adds) {
  const auto next = [&](std::int64_t i, Vector old)
                        HWY_ATTR { return hn::MulAdd(load(from + i), hn::Set(tag, factor), old); };
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) store(next(i, adds ? load(to + i) : hn::Zero(tag)), to + i);
  if (i < count) hn::StoreN(next(i, adds ? hn::LoadN(tag, to + i, count - i) : hn::Zero(tag)), tag, to + i, count - i);
}

/// Hands out a task's scratch memory, or with none only counts it.
struct Scratch {
  Rows take(std::int64_t rows, std::int64_t stride) {
    const std::int64_t offset = std::exchange(used, used + rows * stride);
    return {start != nullptr ? start + offset : nullptr, stride};
  }

  float* start;
  std::int64_t used = 0;
};

/// Some queries, and what is kept for them from one block of keys to the next.
struct Tile {
  std::int64_t first = 0, count = 0;
  /// [features, queries]. The sums are the output, or the queries' gradient.
  Rows queries, sums, output_grad;
  /// [queries, features], for the backward pass, which scales these queries.
  Rows query_rows, output_grad_rows;
  /// One number for each query. Going back, `totals` holds their inverses, and `means` each output times its cotangent.
  float *largest = nullptr, *totals = nullptr, *spoiled = nullptr, *means = nullptr;

  std::int64_t width() const { return in_vectors(count); }
};

class Head {
 public:
  Head(const AttentionShape& shape, const AttentionHead& head, bool is_backward, Scratch& scratch)
      : shape_(shape), head_(head), shift_(std::bit_width(static_cast<std::uint64_t>(shape.keys - 1))) {
    const std::int64_t blocks = (shape.keys + key_block - 1) / key_block;
    block_ = (shape.keys + blocks - 1) / blocks;
    const std::int64_t depth = odd_lines(shape.depth), value_depth = odd_lines(shape.value_depth);
    keys_ = scratch.take(block_, depth);
    values_ = scratch.take(block_, value_depth);
    key_biases_ = static_cast<float*>(scratch.take(1, odd_lines(key_block)).data);
    scores_ = scratch.take(key_block, across);
    biases_ = scratch.take(key_block, across);
    rows_ = scratch.take(query_tile, std::max({depth, value_depth, odd_lines(key_block)}));
    if (is_backward) score_grads_ = scratch.take(key_block, across);
    for (Tile& tile : std::span(tiles_).first(std::min(most_tiles, (shape.queries + query_tile - 1) / query_tile))) {
      tile.queries = scratch.take(in_vectors(shape.depth), across);
      tile.sums = scratch.take(in_vectors(is_backward ? shape.depth : shape.value_depth), across);
      for (float** numbers : {&tile.largest, &tile.totals, &tile.spoiled, &tile.means})
        *numbers = static_cast<float*>(scratch.take(1, query_tile).data);
      tile.query_rows = is_backward ? scratch.take(query_tile, depth) : rows_;
      if (!is_backward) continue;
      tile.output_grad = scratch.take(in_vectors(shape.value_depth), across);
      tile.output_grad_rows = scratch.take(query_tile, value_depth);
    }
  }

  void forward(std::int64_t first, std::int64_t end) {
    const auto start = [&](Tile& tile) {
      clear(tile.sums, shape_.value_depth, tile.width());
      std::fill_n(tile.largest, tile.width(), std::numeric_limits<float>::lowest());
      std::fill_n(tile.totals, tile.width(), 0.0F);
    };
    sweep(first, end, 1, 0, start, &Head::add_values, &Head::write_output);
  }

  void backward(std::int64_t parts, std::int64_t query_part, std::int64_t key_part) {
    sweep(
        query_part * query_tile, shape_.queries, parts, key_part, [&](Tile& tile) { start_backward(tile); },
        &Head::add_gradients, &Head::write_query_grads);
  }

 private:
  using Visit = void (Head::*)(Tile&, std::int64_t first_key, std::int64_t keys);

  /// Scores every `step`th tile against every `step`th block.
  void sweep(std::int64_t first, std::int64_t end, std::int64_t step, std::int64_t first_block, const auto& start,
             Visit visit, void (Head::*finish)(const Tile&)) {
    while (first < end) {
      std::size_t count = 0;
      for (; count < tiles_.size() && first < end; ++count, first += step * query_tile) {
        tiles_[count].first = first;
        tiles_[count].count = std::min(query_tile, end - first);
        copy_queries(tiles_[count]);
        start(tiles_[count]);
      }
      const std::span tiles(tiles_.data(), count);
      const auto keys_for = [&](const Tile& tile, std::int64_t key) {
        return std::min(block_, shape_.keys_before(tile.first + tile.count) - key);
      };
      for (std::int64_t key = first_block * block_; keys_for(tiles.back(), key) > 0; key += step * block_) {
        copy_keys(key, keys_for(tiles.back(), key));
        for (Tile& tile : tiles) {
          if (keys_for(tile, key) > 0) (this->*visit)(tile, key, keys_for(tile, key));
        }
      }
      for (const Tile& tile : tiles) (this->*finish)(tile);
    }
  }

  static void clear(Rows rows, std::int64_t count, std::int64_t width) {
    for (std::int64_t row = 0; row < count; ++row) {
      for (std::int64_t i = 0; i < width; i += lanes) store(hn::Zero(tag), rows[row] + i);
    }
  }

  bool has_mask_for_each_query() const { return head_.mask.data != nullptr && head_.mask.stride != 0; }

  float bias_at(std::int64_t index) const {
    if (!shape_.has_boolean_mask) return head_.mask[0][index];
    return static_cast<const std::uint8_t*>(head_.mask.data)[index] != 0 ? 0 : hidden;
  }

  /// Fills the tile's last vector of queries with zeros, and turns it to [features, queries].
  static void to_columns(Rows columns, Rows rows, const Tile& tile, std::int64_t features) {
    clear({rows[tile.count], rows.stride}, tile.width() - tile.count, features);
    transpose(columns, rows, in_vectors(features), tile.width());
  }

  void copy_queries(Tile& tile) {
    for (std::int64_t i = 0; i < tile.count; ++i)
      tile.spoiled[i] = copy_finite(tile.query_rows[i], head_.queries[tile.first + i], shape_.depth);
    to_columns(tile.queries, tile.query_rows, tile, shape_.depth);
  }

  void copy_keys(std::int64_t first, std::int64_t count) {
    // Attention that was spelled out has no statistics, and lets an infinity spread as its matmuls did.
    const bool differs_by_query = head_.statistics.data != nullptr && (shape_.causal || has_mask_for_each_query());
    const auto same = [](Vector x) HWY_ATTR { return x; };
    for (std::int64_t i = 0; i < count; ++i) {
      const float *key = head_.keys[first + i], *value = head_.values[first + i];
      key_biases_[i] = head_.mask.data != nullptr && !has_mask_for_each_query() ? bias_at(first + i) : 0;
      if (key_biases_[i] == hidden) {
        clear({keys_[i]}, 1, shape_.depth);
        clear({values_[i]}, 1, shape_.value_depth);
      } else if (differs_by_query) {
        key_biases_[i] += copy_finite(keys_[i], key, shape_.depth) + copy_finite(values_[i], value, shape_.value_depth);
      } else {
        copy_row(keys_[i], key, shape_.depth, same);
        copy_row(values_[i], value, shape_.value_depth, same);
      }
    }
  }

  /// Turns the part of a mask that differs by query to [keys, queries], as floats.
  void copy_biases(const Tile& tile, std::int64_t first_key, std::int64_t keys) {
    const std::int64_t corner = tile.first * head_.mask.stride + first_key;
    Rows from{head_.mask[0] + (shape_.has_boolean_mask ? 0 : corner), head_.mask.stride};
    if (shape_.has_boolean_mask) {
      constexpr hn::Rebind<std::uint8_t, decltype(tag)> bytes;
      constexpr hn::RebindToSigned<decltype(tag)> words;
      for (std::int64_t i = 0; i < tile.count; ++i) {
        const std::uint8_t* seen = static_cast<const std::uint8_t*>(head_.mask.data) + corner + i * head_.mask.stride;
        for (std::int64_t j = 0; j < keys; j += lanes) {
          const auto flags = hn::PromoteTo(
              words, j + lanes <= keys ? hn::LoadU(bytes, seen + j) : hn::LoadN(bytes, seen + j, keys - j));
          store(hn::IfThenElseZero(hn::RebindMask(tag, hn::Eq(flags, hn::Zero(words))), hn::Set(tag, hidden)),
                rows_[i] + j);
        }
      }
      from = rows_;
    }
    if (tile.count < tile.width()) clear({biases_[0] + tile.width() - lanes, across}, keys, lanes);
    transpose(biases_, from, keys, tile.count);
  }

  /// Computes a tile's scores. Then, for each vector of queries at `i`, it calls `use(i, score)`, where `score(j)`
  /// gives those for key j with the masks applied.
  HWY_INLINE void with_scores(const Tile& tile, std::int64_t first_key, std::int64_t keys, const auto& use) {
    multiply(scores_, false, keys_[0], keys_.stride, 1, tile.queries, keys, shape_.depth, tile.width());
    if (has_mask_for_each_query()) copy_biases(tile, first_key, keys);
    const Vector none = hn::Set(tag, hidden), scale = hn::Set(tag, *head_.scale[0]);
    const float* key_biases = key_biases_;
    for (std::int64_t i = 0; i < tile.width(); i += lanes) {
      const float *scores = scores_[0] + i, *biases = biases_[0] + i;
      const auto for_all = [&](std::int64_t j) HWY_ATTR {
        return hn::MulAdd(load(scores + j * across), scale, hn::Set(tag, key_biases[j]));
      };
      const auto for_each = [&](std::int64_t j) HWY_ATTR {
        // A huge key may have an infinite score, which adding would make NaN.
        const Vector bias = load(biases + j * across);
        return hn::IfThenElse(hn::Eq(bias, none), none, hn::Add(for_all(j), bias));
      };
      const std::int64_t last_seen = shape_.keys - shape_.queries + tile.first + i - first_key;
      if (shape_.causal && last_seen < keys - 1) {
        const Vector limits = hn::Iota(tag, static_cast<float>(last_seen));
        use(i, [&](std::int64_t j) HWY_ATTR {
          return hn::IfThenElse(hn::Gt(hn::Set(tag, static_cast<float>(j)), limits), none,
                                has_mask_for_each_query() ? for_each(j) : for_all(j));
        });
      } else if (has_mask_for_each_query()) {
        use(i, for_each);
      } else {
        use(i, for_all);
      }
    }
  }

  void add_values(Tile& tile, std::int64_t first_key, std::int64_t keys) {
    const int shift = shift_;
    with_scores(tile, first_key, keys, [&](std::int64_t i, const auto& score) HWY_ATTR {
      float* scores = scores_[0] + i;
      const Vector before = load(tile.largest + i);
      Vector largest = before, other = before;
      for (std::int64_t j = 0; j < keys; ++j) {
        const Vector next = score(j);
        store(next, scores + j * across);
        // Two chains, so that neither waits for itself.
        largest = hn::Max(next, std::exchange(other, largest));
      }
      largest = hn::Max(largest, other);
      // The shift keeps the sum of the weights within 1, so the values' sum cannot overflow where their mean does not.
      Vector total = hn::Zero(tag);
      HWY_UNROLL(2)
      for (std::int64_t j = 0; j < keys; ++j) {
        const Vector weight = shifted_exp(hn::Sub(load(scores + j * across), largest), shift);
        store(weight, scores + j * across);
        total = hn::Add(total, weight);
      }
      const Vector decay = shifted_exp(hn::Sub(before, largest), 0);
      store(largest, tile.largest + i);
      store(hn::MulAdd(load(tile.totals + i), decay, total), tile.totals + i);
      for (float *sum = tile.sums[0] + i, *end = sum + shape_.value_depth * across; first_key > 0 && sum < end;
           sum += across)
        store(hn::Mul(load(sum), decay), sum);
    });
    multiply(tile.sums, true, values_[0], 1, values_.stride, scores_, shape_.value_depth, keys, tile.width());
  }

  void write_output(const Tile& tile) {
    transpose(rows_, tile.sums, tile.width(), in_vectors(shape_.value_depth));
    for (std::int64_t i = 0; i < tile.count; ++i) {
      const float inverse = tile.totals[i] == 0 ? 0 : 1 / tile.totals[i] + tile.spoiled[i];
      write_row(head_.output[tile.first + i], rows_[i], shape_.value_depth, inverse, false);
      if (head_.statistics.data != nullptr)
        std::ranges::copy(std::array{tile.largest[i], inverse / static_cast<float>(std::int64_t{1} << shift_)},
                          head_.statistics[tile.first + i]);
    }
  }

  void start_backward(Tile& tile) {
    clear(tile.sums, shape_.depth, tile.width());
    for (float* numbers : {tile.largest, tile.totals, tile.means}) std::fill_n(numbers, tile.width(), 0.0F);
    for (std::int64_t i = 0; i < tile.count; ++i) {
      const std::int64_t query = tile.first + i;
      copy_row(tile.query_rows[i], tile.query_rows[i], shape_.depth,
               [&](Vector x) HWY_ATTR { return hn::Mul(x, hn::Set(tag, *head_.scale[0])); });
      auto is_used = hn::MaskFalse(tag);
      copy_row(tile.output_grad_rows[i], head_.output_grad[query], shape_.value_depth, [&](Vector x) HWY_ATTR {
        is_used = hn::Or(is_used, hn::Not(hn::Eq(x, hn::Zero(tag))));
        return x;
      });
      // A query whose output is not used has no effect, even if that is NaN.
      if (hn::AllFalse(tag, is_used)) continue;
      Vector mean = hn::Zero(tag);
      const float* grad = tile.output_grad_rows[i];
      copy_row(rows_[0], head_.output[query], shape_.value_depth,
               [&](Vector x) HWY_ATTR { return mean = hn::MulAdd(x, load(std::exchange(grad, grad + lanes)), mean); });
      tile.means[i] = hn::ReduceSum(tag, mean);
      tile.largest[i] = head_.statistics[query][0];
      tile.totals[i] = head_.statistics[query][1];
    }
    to_columns(tile.output_grad, tile.output_grad_rows, tile, shape_.value_depth);
  }

  void add_gradients(Tile& tile, std::int64_t first_key, std::int64_t keys) {
    multiply(score_grads_, false, values_[0], values_.stride, 1, tile.output_grad, keys, shape_.value_depth,
             tile.width());
    with_scores(tile, first_key, keys, [&](std::int64_t i, const auto& score) HWY_ATTR {
      float *weights = scores_[0] + i, *grads = score_grads_[0] + i;
      const Vector largest = load(tile.largest + i), inverse = load(tile.totals + i), mean = load(tile.means + i);
      const auto is_idle = hn::Eq(inverse, hn::Zero(tag));
      for (std::int64_t j = 0; j < keys; ++j) {
        const Vector next = score(j);
        const auto is_out = hn::Or(is_idle, hn::Eq(next, hn::Set(tag, hidden)));
        const Vector weight = hn::Mul(shifted_exp(hn::Sub(next, largest), 0), inverse);
        store(hn::IfThenZeroElse(is_out, weight), weights + j * across);
        store(hn::IfThenZeroElse(is_out, hn::Mul(weight, hn::Sub(load(grads + j * across), mean))), grads + j * across);
      }
    });
    const auto add_to_keys = [&](Rows result, Rows factors, Rows rows, std::int64_t features) {
      if (result.data != nullptr)
        multiply({result[first_key], result.stride}, true, factors[0], across, 1, rows, keys, tile.count, features);
    };
    add_to_keys(head_.values_grad, scores_, tile.output_grad_rows, shape_.value_depth);
    add_to_keys(head_.keys_grad, score_grads_, tile.query_rows, shape_.depth);
    if (head_.queries_grad.data != nullptr)
      multiply(tile.sums, true, keys_[0], 1, keys_.stride, score_grads_, shape_.depth, keys, tile.width());
    if (head_.mask_grad.data == nullptr) return;
    transpose(rows_, score_grads_, tile.width(), in_vectors(keys));
    for (std::int64_t i = 0; i < tile.count; ++i)
      write_row(head_.mask_grad[tile.first + i] + first_key, rows_[i], keys, 1, true);
  }

  void write_query_grads(const Tile& tile) {
    if (head_.queries_grad.data == nullptr) return;
    transpose(rows_, tile.sums, tile.width(), in_vectors(shape_.depth));
    for (std::int64_t i = 0; i < tile.count; ++i)
      write_row(head_.queries_grad[tile.first + i], rows_[i], shape_.depth, *head_.scale[0], true);
  }

  const AttentionShape& shape_;
  const AttentionHead& head_;
  const int shift_;
  std::int64_t block_;
  /// A block's copies, and what each of its keys adds to its scores.
  Rows keys_, values_;
  float* key_biases_;
  /// [keys, queries].
  Rows scores_, score_grads_, biases_;
  /// Room for a tile of anything, with a row for each query.
  Rows rows_;
  std::array<Tile, most_tiles> tiles_;
};

std::int64_t count_scratch(const AttentionShape& shape, bool is_backward) {
  Scratch counter{nullptr};
  const Head unused(shape, {}, is_backward, counter);
  return counter.used;
}

void run_forward(const AttentionShape& shape, const AttentionHead& head, std::int64_t first, std::int64_t end,
                 float* memory) {
  Scratch scratch{memory};
  Head(shape, head, false, scratch).forward(first, end);
}

void run_backward(const AttentionShape& shape, const AttentionHead& head, std::int64_t parts, std::int64_t query_part,
                  std::int64_t key_part, float* memory) {
  Scratch scratch{memory};
  Head(shape, head, true, scratch).backward(parts, query_part, key_part);
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {
namespace {

HWY_EXPORT(count_scratch);
HWY_EXPORT(run_forward);
HWY_EXPORT(run_backward);

}  // namespace

std::int64_t attention_scratch_floats(const AttentionShape& shape, bool is_backward) {
  return HWY_DYNAMIC_DISPATCH(count_scratch)(shape, is_backward);
}

void attend(const AttentionShape& shape, const AttentionHead& head, std::int64_t first, std::int64_t end,
            float* scratch) {
  HWY_DYNAMIC_DISPATCH(run_forward)(shape, head, first, end, scratch);
}

void attend_backward(const AttentionShape& shape, const AttentionHead& head, std::int64_t parts,
                     std::int64_t query_part, std::int64_t key_part, float* scratch) {
  HWY_DYNAMIC_DISPATCH(run_backward)(shape, head, parts, query_part, key_part, scratch);
}

}  // namespace plait::cpu
#endif
