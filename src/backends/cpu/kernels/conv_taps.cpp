// One tap of a filter joins evenly spaced pixels in a row of the input to neighbouring ones in a row of the output.
// With x as [pixels, inputs], w as [inputs, outputs] and y as [pixels, outputs], a convolution adds x w to y, and its
// transposes add y w' to x, and x' y to w. All three read the arrays where they lie, and padding is never touched.

#include "backends/cpu/kernels/conv_taps.h"

#include <algorithm>
#include <memory>

#include "base/thread_pool.h"

namespace plait::cpu {
namespace {

using ir::Op;

/// The pixels that one tap joins in one row: where they start in an image of the input and of the output.
struct Run {
  std::int64_t input, output, length;
};

std::vector<Run> runs_of_tap(const ir::Convolution& conv, const ConvArrays& arrays, std::int64_t tap) {
  const int space = conv.strides.size();
  const Dims tap_strides = row_major_strides(arrays.filter.slice(0, space));
  std::vector<Run> runs = {{0, 0, 0}};
  for (int axis = 0; axis < space; ++axis) {
    const std::int64_t stride = conv.strides[axis], inputs = arrays.input[axis + 1], outputs = arrays.output[axis + 1];
    const std::int64_t shift = tap / tap_strides[axis] % arrays.filter[axis] * conv.dilations[axis] - conv.low[axis];
    // The outputs whose input, at `place * stride + shift`, exists.
    const std::int64_t first = shift < 0 ? (-shift - 1) / stride + 1 : 0;
    const std::int64_t end = shift < inputs ? std::min(outputs, (inputs - shift - 1) / stride + 1) : 0;
    const std::int64_t end_of_starts = axis == space - 1 ? std::min(first + 1, end) : end;
    std::vector<Run> longer;
    for (const Run& run : runs) {
      for (std::int64_t place = first; place < end_of_starts; ++place) {
        longer.push_back({run.input * inputs + place * stride + shift, run.output * outputs + place, end - first});
      }
    }
    runs = std::move(longer);
  }
  return runs;
}

class TapConvolution {
 public:
  TapConvolution(const ir::Operation& operation, const ConvArrays& arrays) : op_(operation.op), arrays_(arrays) {
    const auto conv = ir::Convolution::of(operation);
    groups_ = conv.groups;
    x_step_ = std::min(conv.strides.back(), arrays.input[conv.strides.size()]) * inputs();
    for (std::int64_t tap = 0; tap < arrays.filter.slice(0, conv.strides.size()).product(); ++tap) {
      runs_.push_back(runs_of_tap(conv, arrays, tap));
    }
    const double products = static_cast<double>(arrays.output.product()) *
                            static_cast<double>(arrays.filter.slice(0, arrays.filter.size() - 1).product());
    tasks_ = detail::task_count(parts() * groups_, products / static_cast<double>(parts() * groups_));
  }

  std::size_t scratch_bytes() const { return tasks_ * scratch_each; }

  void run(void* const* buffers, std::byte* scratch) const {
    const Shape& result = op_ == Op::conv              ? arrays_.output
                          : op_ == Op::conv_input_grad ? arrays_.input
                                                       : arrays_.filter;
    std::fill_n(static_cast<float*>(buffers[0]), result.product(), 0);
    detail::run_tasks(tasks_, [&](int task) {
      const std::int64_t begin = parts() * groups_ * task / tasks_, end = parts() * groups_ * (task + 1) / tasks_;
      for (std::int64_t part = begin / groups_; part * groups_ < end; ++part) {
        const Groups groups{std::max<std::int64_t>(begin - part * groups_, 0), std::min(end - part * groups_, groups_),
                            reinterpret_cast<float*>(scratch + task * scratch_each)};
        if (op_ == Op::conv_filter_grad) {
          for (std::int64_t image = 0; image < images(); ++image) add_tap(buffers, image, part, groups);
        } else {
          for (std::int64_t tap = 0; tap < taps(); ++tap) add_tap(buffers, part, tap, groups);
        }
      }
    });
  }

 private:
  /// Those that one task works on, and its scratch memory.
  struct Groups {
    std::int64_t first, end;
    float* scratch;
  };
  static constexpr std::size_t scratch_each = panel_bytes(block_depth(block_rows, {0, 0, 1}, sizeof(float)));

  std::int64_t inputs() const { return arrays_.input.back(); }
  std::int64_t outputs() const { return arrays_.output.back(); }
  std::int64_t images() const { return arrays_.input[0]; }
  std::int64_t taps() const { return std::ssize(runs_); }
  /// The result has so many parts that share no sum, each of which has all the groups.
  std::int64_t parts() const { return op_ == Op::conv_filter_grad ? taps() : images(); }

  void add_tap(void* const* buffers, std::int64_t image, std::int64_t tap, const Groups& groups) const {
    float* x = static_cast<float*>(buffers[arrays_.input_buffer]) + image * (arrays_.input.product() / images());
    float* y = static_cast<float*>(buffers[arrays_.output_buffer]) + image * (arrays_.output.product() / images());
    float* w = static_cast<float*>(buffers[arrays_.filter_buffer]) + tap * (arrays_.filter.product() / taps());
    const bool is_depthwise = inputs() == groups_ && outputs() == groups_;
    for (const Run& run : runs_[tap]) {
      (this->*(is_depthwise ? &TapConvolution::add_channels : &TapConvolution::add_matmuls))(
          x + run.input * inputs(), w, y + run.output * outputs(), run.length, groups);
    }
  }

  void add_matmuls(float* x, float* w, float* y, std::int64_t pixels, const Groups& groups) const {
    const std::int64_t in = inputs() / groups_, out = outputs() / groups_, step = outputs();
    for (std::int64_t group = groups.first; group < groups.end; ++group) {
      float *xs = x + group * in, *ws = w + group * out, *ys = y + group * out;
      using Part = MatmulPart<float>;
      Part part = op_ == Op::conv              ? Part{ys, step, xs, ws, {0, x_step_, 1}, {0, step, 1}, pixels, in, out}
                  : op_ == Op::conv_input_grad ? Part{xs, x_step_, ys, ws, {0, step, 1}, {0, 1, step}, pixels, out, in}
                                               : Part{ws, step, xs, ys, {0, 1, x_step_}, {0, step, 1}, in, pixels, out};
      part.scratch = groups.scratch;
      part.adds = true;
      multiply_part(part);
    }
  }

  /// Where each group is one channel, vectors run across the groups.
  void add_channels(float* x, float* w, float* y, std::int64_t pixels, const Groups& groups) const {
    constexpr auto most = static_cast<std::int64_t>(scratch_each / sizeof(float));
    for (std::int64_t first = groups.first; first < groups.end; first += most) {
      const std::int64_t count = std::min(most, groups.end - first);
      const auto add_products = [&](float* sums, const float* a, const float* b) {
        for (std::int64_t i = 0; i < count; ++i) sums[i] += a[i] * b[i];
      };
      // A filter's gradient is summed a row at a time, so that rounding errors do not grow with the batch's pixels.
      const std::span row_sums(groups.scratch, op_ == Op::conv_filter_grad ? count : 0);
      std::ranges::fill(row_sums, 0);
      for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
        float *xs = x + pixel * x_step_ + first, *ys = y + pixel * groups_ + first;
        if (op_ == Op::conv) add_products(ys, xs, w + first);
        if (op_ == Op::conv_input_grad) add_products(xs, ys, w + first);
        if (op_ == Op::conv_filter_grad) add_products(row_sums.data(), xs, ys);
      }
      std::transform(row_sums.begin(), row_sums.end(), w + first, w + first, std::plus());
    }
  }

  Op op_;
  ConvArrays arrays_;
  std::int64_t groups_ = 1;
  /// The distance between the inputs of neighbouring outputs.
  std::int64_t x_step_ = 0;
  std::vector<std::vector<Run>> runs_;
  int tasks_ = 1;
};

}  // namespace

Routine conv_by_taps(const ir::Operation& operation, const ConvArrays& arrays) {
  const auto convolution = std::make_shared<const TapConvolution>(operation, arrays);
  return {[=](void* const* buffers, std::byte* scratch) { convolution->run(buffers, scratch); },
          convolution->scratch_bytes(), "matmuls by tap"};
}

}  // namespace plait::cpu
