#include "base/array_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "plait/base/error.h"
#include "plait/base/scalar.h"

namespace plait::detail {
namespace {

/// An array with more elements shows only `shown_at_each_end` at both ends of each axis.
constexpr std::int64_t most_shown_in_full = 1000;
constexpr std::int64_t shown_at_each_end = 3;

std::string element_text(Scalar value, DType dtype) {
  if (dtype == boolean) return value.as<bool>() ? "true" : "false";
  if (is_integer(dtype)) return to_string(value);
  const auto number = value.as<double>();
  if (std::isnan(number)) return "nan";
  char digits[32];
  char* const end = digits + sizeof(digits);
  if (dtype == f64) return {digits, std::to_chars(digits, end, number).ptr};
  if (dtype == f32) return {digits, std::to_chars(digits, end, value.as<float>()).ptr};
  return {digits, std::to_chars(digits, end, number, std::chars_format::general, dtype == f16 ? 5 : 4).ptr};
}

class Printer {
 public:
  Printer(const Type& type, const void* data) : type_(type), strides_(row_major_strides(type.shape)), data_(data) {}

  std::string print() {
    write(0, 0);
    if (type_.rank() < 2) return text_;
    // The first pass found the width at which the columns line up.
    text_.clear();
    width_ = widest_;
    write(0, 0);
    return text_;
  }

 private:
  void write(int axis, std::int64_t offset) {
    if (axis == type_.rank()) return write_element(offset);
    const std::int64_t size = type_.shape[axis];
    const bool shortened = type_.size() > most_shown_in_full && size > 2 * shown_at_each_end;
    const int inner = type_.rank() - 1 - axis;
    const std::string separator = inner == 0 ? ", " : "," + std::string(inner, '\n') + std::string(axis + 1, ' ');
    text_ += '[';
    for (std::int64_t i = 0; i < size; ++i) {
      if (i > 0) text_ += separator;
      if (shortened && i == shown_at_each_end) {
        text_ += "..." + separator;
        i = size - shown_at_each_end;
      }
      write(axis + 1, offset + i * strides_[axis]);
    }
    text_ += ']';
  }

  void write_element(std::int64_t offset) {
    const std::size_t bytes = size_of(type_.dtype);
    std::uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(data_) + offset * bytes, bytes);
    const std::string element = element_text(Scalar::from_bits(bits, type_.dtype), type_.dtype);
    widest_ = std::max(widest_, element.size());
    text_.append(std::max(width_, element.size()) - element.size(), ' ').append(element);
  }

  Type type_;
  Dims strides_;
  const void* data_;
  std::string text_;
  std::size_t width_ = 0, widest_ = 0;
};

}  // namespace

std::string elements_text(const Type& type, const void* data) { return Printer(type, data).print(); }

std::string array_text(const Type& type, const void* data) {
  if (type.size() == 0) return text(type, " []");
  return text(type, type.rank() < 2 ? " " : "\n", elements_text(type, data));
}

}  // namespace plait::detail
