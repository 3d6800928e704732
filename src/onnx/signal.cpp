// Fourier transforms, as products with a matrix of sines and cosines.

#include <numbers>

#include "onnx/operators.h"
#include "plait/ops/ops.h"
#include "plait/transforms/eagerly.h"

namespace plait::onnx {
namespace {

/// The longest transform. Its matrices grow with the square.
constexpr std::int64_t max_length = 4096;

/// The transform of [..., samples, 1 or 2] as [..., frequencies, 2]. Samples from `length` on are left out.
Tensor transform(const Tensor& signal, std::int64_t length, std::int64_t frequencies, bool inverse) {
  if (length < 1 || length > max_length) fail("the length must be from 1 to ", max_length, ", but is ", length);
  if (signal.shape(-1) != 1 && signal.shape(-1) != 2) {
    fail("the last axis must hold a real part and perhaps an imaginary one, but the signal is ", signal.type());
  }
  const Tensor x = signal[{ellipsis, slice(0, length), slice()}];
  Tensor basis;
  eagerly([&] {
    const Tensor turns = outer(arange(x.shape(-2), i64), arange(frequencies, i64)) % length;
    const Tensor angles = astype(turns, f64) * ((inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length));
    Tensors by_part{stack({cos(angles), sin(angles)}, -1)};
    if (x.shape(-1) == 2) by_part.push_back(stack({-sin(angles), cos(angles)}, -1));
    basis = astype(stack(by_part, 1) / (inverse ? length : 1), x.dtype());
  });
  return tensordot(x, basis);
}

Outputs fourier(const Call& call) {
  const std::int64_t given = call.has(2) ? call.host_integer(2) : call.integer("axis", -2);
  const int axis = resolve_axis("axis", given, call.value(0).shape());
  const Tensor x = moveaxis(call[0], axis, -2);
  const bool inverse = call.flag("inverse");
  const bool from_half = inverse && call.flag("onesided");
  const std::int64_t length = call.has(1) ? call.host_integer(1) : from_half ? 2 * (x.shape(-2) - 1) : x.shape(-2);
  if (!from_half)
    return moveaxis(transform(x, length, call.flag("onesided") ? length / 2 + 1 : length, inverse), -2, axis);

  // Each frequency that has a mirror image stands for both, and their imaginary parts cancel.
  const Tensor half = x[{ellipsis, slice(0, length / 2 + 1), slice()}];
  const Tensor frequency = expand_dims(arange(half.shape(-2), i64), 1);
  const Tensor both = where(frequency == 0 || 2 * frequency == length, half, 2 * half);
  return moveaxis(transform(both, length, length, true)[{ellipsis, slice(0, 1)}], -2, axis);
}

Outputs short_time_fourier(const Call& call) {
  const Tensor signal = call[0];
  const std::int64_t step = call.host_integer(1);
  const std::int64_t length = call.has(3) ? call.host_integer(3) : call.has(2) ? call.value(2).size() : signal.shape(1);
  if (step < 1 || length < 1 || length > signal.shape(1)) {
    fail("frames of ", length, " samples, ", step, " apart, do not fit ", signal.type());
  }
  Tensor frames = gather(signal, {expand_dims(arange(0, signal.shape(1) - length + 1, step), 1) + arange(length)}, 1,
                         OutOfRange::zero);
  if (call.has(2)) frames *= expand_dims(call[2], 1);
  return transform(frames, length, call.flag("onesided") ? length / 2 + 1 : length, false);
}

}  // namespace

Operators signal_operators() {
  return {
      {"BlackmanWindow", by_function, {0}}, {"DFT", fourier, {1, 2}},
      {"HammingWindow", by_function, {0}},  {"HannWindow", by_function, {0}},
      {"STFT", short_time_fourier, {1, 3}},
  };
}

}  // namespace plait::onnx
