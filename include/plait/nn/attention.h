#pragma once

#include <cstdint>
#include <optional>

#include "plait/nn/layers.h"

namespace plait::nn {

/// Rotary position embeddings: pair i of the d features turns by `position * base^(-2i / d)`.
struct Rotary {
  /// The longest wavelength is about 2 pi times this.
  double base = 10000;
  /// Whether a pair is two neighbours, as in GPT-J, rather than one from each half, as in Llama on Hugging Face.
  bool interleaved = false;
  PLAIT_FIELDS(base, interleaved);
};

/// Turns the features of `x`, [..., positions, features]. `positions` broadcasts to [..., positions], and counts from 0
/// if it has no value.
[[nodiscard]] Tensor rotary_embedding(const Tensor& x, const Tensor& positions = {}, const Rotary& rotary = {});

/// Which keys each query may see. A query that may see none gives zeros.
struct AttentionOptions {
  /// Broadcasts to [..., heads, queries, keys]. Booleans are true where a key is seen; floats are added to the scores.
  Tensor mask;
  /// Whether later keys are hidden. With fewer queries than keys, the queries are the last positions.
  bool causal = false;
  /// Embeds the positions in the queries and keys first. Here too the queries are the last positions.
  std::optional<Rotary> rotary;
  PLAIT_FIELDS(mask, causal, rotary);
};

/// Scaled dot-product attention on [..., heads, positions, features]. Keys and values may have fewer heads, each of
/// which then serves a run of the queries' heads.
[[nodiscard]] Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                               const AttentionOptions& options = {});

/// Attention with learned projections, on [..., positions, width].
struct MultiHeadAttention {
  MultiHeadAttention() = default;
  MultiHeadAttention(std::int64_t width, std::int64_t head_count, const random::Generator& generator,
                     const WeightOptions& weights = {});
  /// With grouped queries: keys and values have `key_head_count` heads, which divides `head_count`.
  MultiHeadAttention(std::int64_t width, std::int64_t head_count, std::int64_t key_head_count,
                     const random::Generator& generator, const WeightOptions& weights = {});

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
