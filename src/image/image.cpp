#include "plait/image/image.h"

#include "plait/ops/ops.h"
#include "plait/transforms/custom_op.h"

namespace plait::image {
namespace {

constexpr int transform_size = 8;

void check_images(std::string_view op, const Tensor& images) {
  if (images.rank() != 3 && images.rank() != 4) {
    fail(op, ": images must be [batch, height, width, channels] or [height, width, channels], but are ", images.type());
  }
  if (images.shape(-3) == 0 || images.shape(-2) == 0) fail(op, ": images must have pixels, but are ", images.type());
}

/// {height, width}, which is that of the images unless `size` is given.
Shape result_size(std::string_view op, const Tensor& images, const Shape& size) {
  check_images(op, images);
  if (size.empty()) return {images.shape(-3), images.shape(-2)};
  if (size.size() != 2 || size[0] < 1 || size[1] < 1)
    fail(op, ": the size must be a positive {height, width}, but is ", size);
  return size;
}

std::int64_t batch_size(const Tensor& images) { return images.rank() == 4 ? images.shape(0) : 1; }

/// The dtype of coordinates and of blended pixels.
DType working_dtype(const Tensor& images) { return images.dtype() == f64 ? f64 : f32; }

Tensor to_pixels(const Tensor& blended, DType dtype) {
  return astype(is_floating(dtype) ? blended : round(blended), dtype);
}

/// The two pixels around each position along one axis.
struct Neighbours {
  Tensor before, after;
  /// How far each position is from `before` to `after`, with a new last axis for the channels.
  Tensor fraction;

  explicit Neighbours(const Tensor& position) {
    const Tensor whole = floor(position);
    before = astype(whole, i32);
    after = before + 1;
    fraction = expand_dims(position - whole, -1);
  }

  Tensor blend(const Tensor& first, const Tensor& second) const { return (1 - fraction) * first + fraction * second; }
};

/// Rounds halves away from zero. Adding a full half would also take the float just below 0.5 to 1.
Tensor nearest_pixel(const Tensor& position) {
  const double almost_half = 0.5 - finfo(position.dtype()).eps / 4;
  return astype(where(position < 0, position - almost_half, position + almost_half), i32);
}

/// Where the picture repeats what lies at `position`, along an axis of `size` pixels.
Tensor bring_inside(const Tensor& position, std::int64_t size, Fill fill) {
  const auto clamp = [&](const Tensor& x) { return clip(x, 0, size - 1); };
  switch (fill) {
    case Fill::constant: break;
    case Fill::nearest: return clamp(position);
    case Fill::reflect: {
      const Tensor phase = position - 2 * size * floor(position / (2 * size));
      return clamp(where(phase < size, phase, 2 * size - 1 - phase));
    }
    case Fill::wrap: {
      // Between two copies, a position takes the edge of the copy that is further out.
      const Tensor copies = where(position < 0, floor(position / size), ceil((position - (size - 1)) / size));
      return clamp(position - size * copies);
    }
  }
  return position;
}

/// `images` is [batch, height, width, channels], `transforms` is [batch or 1, 8], and the size is given.
Tensor warp(const Tensor& images, const Tensor& transforms, const WarpOptions& options) {
  const DType dtype = working_dtype(images);
  const std::int64_t height = images.shape(1);
  const std::int64_t width = images.shape(2);
  const Tensor image = reshape(arange(images.shape(0), i32), {-1, 1, 1});
  const Tensor row = reshape(arange(options.size[0], dtype), {-1, 1});
  const Tensor column = arange(options.size[1], dtype);

  const auto entry = [&](int i) { return astype(transforms[{slice(), i, newaxis, newaxis}], dtype); };
  const Tensor k = entry(6) * column + entry(7) * row + 1;
  const Tensor at_infinity = k == 0;
  const Tensor divisor = where(at_infinity, 1, k);
  const auto source = [&](int first, std::int64_t size) {
    const Tensor position = (entry(first) * column + entry(first + 1) * row + entry(first + 2)) / divisor;
    return bring_inside(position, size, options.fill);
  };
  // Both neighbours of -2 are outside.
  const Tensor x = where(at_infinity, -2, source(0, width));
  const Tensor y = source(3, height);

  const auto read = [&](const Tensor& i, const Tensor& j) {
    Tensor pixels = gather(images, {image, i, j}, 0, OutOfRange::zero);
    if (options.fill_value == 0) return pixels;
    const Tensor inside = i >= 0 && i < height && j >= 0 && j < width;
    return where(expand_dims(inside, -1), pixels, to_pixels(full({}, options.fill_value, dtype), images.dtype()));
  };
  if (options.interpolation == Interpolation::nearest) return read(nearest_pixel(y), nearest_pixel(x));

  const Neighbours columns(x);
  const Neighbours rows(y);
  const auto read_row = [&](const Tensor& i) {
    return columns.blend(astype(read(i, columns.before), dtype), astype(read(i, columns.after), dtype));
  };
  const Tensor upper = read_row(rows.before);
  return to_pixels(rows.blend(upper, read_row(rows.after)), images.dtype());
}

/// A number, or one for each image.
Tensor per_image(std::string_view op, std::string_view name, const Tensor& images, Operand value) {
  const Tensor* given = value.tensor();
  if (given != nullptr && given->rank() > 0 && given->shape() != Shape{batch_size(images)}) {
    fail(op, ": ", name, " must be a scalar or have an entry for each of ", batch_size(images), " images, but is ",
         given->type());
  }
  return given != nullptr ? astype(*given, working_dtype(images)) : full({}, value, working_dtype(images));
}

/// The transforms that read (x, y) from (a x + b y + c, d x + e y + f), given a to f.
Tensor affine(std::vector<Tensor> entries) {
  entries.resize(transform_size, zeros_like(entries[0]));
  return stack(broadcast_arrays(entries), -1);
}

/// `axis` counts from the end. Pixel i of the result lies at (i + 1/2) old / size from the edge of the input.
Tensor resize_axis(const Tensor& images, std::int64_t axis, std::int64_t size, Interpolation interpolation) {
  const std::int64_t old = images.shape(axis);
  if (interpolation == Interpolation::nearest) {
    return gather(images, {floor_divide((2 * arange(size, i64) + 1) * old, 2 * size)}, images.rank() + axis,
                  OutOfRange::zero);
  }
  const double scale = static_cast<double>(old) / static_cast<double>(size);
  Neighbours around(clip((arange(size, images.dtype()) + 0.5) * scale - 0.5, 0, old - 1));
  around.fraction = reshape(around.fraction, Shape::filled(static_cast<int>(-axis), 1).with(0, size));
  const auto read = [&](const Tensor& i) {
    return gather(images, {minimum(i, old - 1)}, images.rank() + axis, OutOfRange::zero);
  };
  return around.blend(read(around.before), read(around.after));
}

}  // namespace

Tensor projective_transform(const Tensor& images, const Tensor& transforms, const WarpOptions& options) {
  static const auto op = custom_op("plait.image.projective_transform", warp).without_rechecks();
  WarpOptions sized = options;
  sized.size = result_size("projective_transform", images, options.size);
  const Shape& shape = transforms.shape();
  if (shape != Shape{transform_size} && shape != Shape{1, transform_size} &&
      shape != Shape{batch_size(images), transform_size}) {
    fail("projective_transform: transforms must be [8], [1, 8] or [", batch_size(images), ", 8] for images of ",
         images.type(), ", but are ", transforms.type());
  }
  const Tensor rows = transforms.rank() == 2 ? transforms : expand_dims(transforms);
  return images.rank() == 4 ? op(images, rows, sized) : squeeze(op(expand_dims(images), rows, sized), 0);
}

Tensor translate(const Tensor& images, Operand dx, Operand dy, const WarpOptions& options) {
  check_images("translate", images);
  const Tensor right = per_image("translate", "dx", images, dx);
  const Tensor down = per_image("translate", "dy", images, dy);
  const Tensor one = ones({}, right.dtype());
  const Tensor zero = zeros({}, right.dtype());
  return projective_transform(images, affine({one, zero, -right, zero, one, -down}), options);
}

Tensor rotate(const Tensor& images, Operand radians, const WarpOptions& options) {
  const Shape size = result_size("rotate", images, options.size);
  const Tensor angle = per_image("rotate", "radians", images, radians);
  const Tensor c = cos(angle);
  const Tensor s = sin(angle);
  // The offsets make the result's centre read the input's.
  const auto centre = [](std::int64_t pixels) { return static_cast<double>(pixels - 1) / 2; };
  const Tensor x_offset = centre(images.shape(-2)) - (c * centre(size[1]) - s * centre(size[0]));
  const Tensor y_offset = centre(images.shape(-3)) - (s * centre(size[1]) + c * centre(size[0]));
  return projective_transform(images, affine({c, -s, x_offset, s, c, y_offset}), options);
}

Tensor resize(const Tensor& images, const Shape& size, Interpolation interpolation) {
  static const auto op = custom_op("plait.image.resize", [](const Tensor& x, const Shape& to, Interpolation how) {
                           const bool blends = how == Interpolation::bilinear;
                           const Tensor tall = resize_axis(blends ? astype(x, working_dtype(x)) : x, -3, to[0], how);
                           const Tensor wide = resize_axis(tall, -2, to[1], how);
                           return blends ? to_pixels(wide, x.dtype()) : wide;
                         }).without_rechecks();
  return op(images, result_size("resize", images, size), interpolation);
}

}  // namespace plait::image
