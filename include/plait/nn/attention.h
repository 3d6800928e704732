#pragma once

#include <cstdint>

#include "plait/nn/layers.h"

namespace plait::nn {

/// Which keys each query may see. A query that may see none gives zeros.
struct AttentionOptions {
  /// Broadcasts to [..., heads, queries, keys]. Booleans are true where a key is seen; floats are added to the scores.
  Tensor mask;
  /// Whether later keys are hidden. With fewer queries than keys, the queries are the last positions.
  bool causal = false;
  PLAIT_FIELDS(mask, causal);
};

/// Scaled dot-product attention on [..., heads, positions, features].
[[nodiscard]] Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                               const AttentionOptions& options = {});

/// Attention with learned projections, on [..., positions, width].
struct MultiHeadAttention {
  MultiHeadAttention() = default;
  MultiHeadAttention(std::int64_t width, std::int64_t head_count, const random::Generator& generator,
                     const WeightOptions& weights = {});

  /// The outputs of `qkv` are the queries, then the keys, then the values, each head by head.
  Dense qkv, out;
  /// The number of heads, which divides the width.
  std::int64_t heads = 1;
  PLAIT_FIELDS(qkv, out, heads);

  /// `x` attends to itself.
  [[nodiscard]] Tensor operator()(const Tensor& x, const AttentionOptions& options = {}) const;
  /// `x` attends to `memory`.
  [[nodiscard]] Tensor cross(const Tensor& x, const Tensor& memory, const AttentionOptions& options = {}) const;

 private:
  detail::SettingsWatch<MultiHeadAttention> settings_watch;
  PLAIT_SKIP(settings_watch);
};

}  // namespace plait::nn
