#pragma once

#include <cstdint>

namespace plait::cpu {

/// `to[r * to_stride + c] = from[c * from_stride + r]` for each row r and column c.
void transpose_words(std::uint32_t* to, std::int64_t to_stride, const std::uint32_t* from, std::int64_t from_stride,
                     std::int64_t rows, std::int64_t columns);

/// `to[i] = from[-i]` for each i below `count`.
void reverse_words(std::uint32_t* to, const std::uint32_t* from, std::int64_t count);

}  // namespace plait::cpu
