#pragma once

#include <cstdint>

#include "backends/cpu/kernels/routine.h"
#include "backends/cpu/kernels/view.h"

// Attention in tiles, with an online softmax. `attention.cpp` shares the work out, and `attention_tiles.cpp` does it.
namespace plait::cpu {

/// Whether this is a composite whose types suit the kernel.
bool has_attention_kernel(const ir::Operation& call);
/// For `Op::attention` and `Op::attention_grad`.
Routine attention_routine(const ir::Operation& fused);

/// Where the elements of a result of `shape` go, if it is reshaped to `merged` and then transposed by `order`.
std::optional<View> result_view(const Shape& shape, const Shape& merged, const Dims& order);

struct AttentionShape {
  std::int64_t queries, keys;
  /// The features of a query or a key, and of a value.
  std::int64_t depth, value_depth;
  bool causal, has_boolean_mask;

  /// How many of the first keys the queries before `end` may see.
  std::int64_t keys_before(std::int64_t end) const {
    return causal ? std::max<std::int64_t>(keys - queries + end, 0) : keys;
  }
};

/// A matrix whose rows are contiguous. It is absent if `data` is null, and has one row for all if `stride` is 0.
struct Rows {
  void* data = nullptr;
  std::int64_t stride = 0;

  float* operator[](std::int64_t row) const { return static_cast<float*>(data) + row * stride; }
};

/// One entry of the leading axes.
struct AttentionHead {
  Rows queries, keys, values, scale, mask, output, statistics;
  Rows output_grad, queries_grad, keys_grad, values_grad, mask_grad;
};

/// The queries that go through the softmax together, and the most keys.
inline constexpr std::int64_t query_tile = 64, key_block = 96;

std::int64_t attention_scratch_floats(const AttentionShape& shape, bool is_backward);

/// Computes the output, and the statistics if they are present, for the queries from `first` to `end`.
void attend(const AttentionShape& shape, const AttentionHead& head, std::int64_t first, std::int64_t end,
            float* scratch);

/// Adds to the gradients that are present. Of every `parts` tiles of queries it takes number `query_part`, and likewise
/// of the blocks of keys, so calls that differ in both write to different rows.
void attend_backward(const AttentionShape& shape, const AttentionHead& head, std::int64_t parts,
                     std::int64_t query_part, std::int64_t key_part, float* scratch);

}  // namespace plait::cpu
