#pragma once

#include "backends/cpu/kernels/matmul.h"

// Products and convolutions of `f32` and `bf16`, through oneDNN on Plait's own pool.
namespace plait::cpu {

/// Whether the processor has instructions for products of `bf16`.
bool multiplies_bf16();

Routine onednn_matmul(const Matmul& product, DType dtype);

/// The three arrays of a convolution or one of its transposes, and which buffer each is.
struct ConvArrays {
  Shape input, filter, output;
  int input_buffer, filter_buffer, output_buffer;
  DType dtype = f32;
};
Routine onednn_conv(const ir::Operation& operation, const ConvArrays& arrays);

/// Whether oneDNN fell back on a reference kernel, which is a hundred times slower than a real one.
bool is_reference(const Routine& routine);

}  // namespace plait::cpu
