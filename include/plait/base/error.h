#pragma once

#include <concepts>
#include <stdexcept>
#include <string>
#include <string_view>

namespace plait {

/// What Plait throws. The message names the op, the rule that was broken and the values that broke it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What a failed `check` throws, as an index out of range does: the fault is in the values, not in the program.
class CheckError : public Error {
 public:
  using Error::Error;
};

namespace detail {

void append_text(std::string& text, std::string_view part);
void append_number(std::string& text, long long part);
void append_number(std::string& text, unsigned long long part);
void append_number(std::string& text, double part);

template <class T>
void append(std::string& text, const T& part) {
  if constexpr (std::convertible_to<const T&, std::string_view>) {
    append_text(text, part);
  } else if constexpr (std::same_as<T, char>) {
    text += part;
  } else if constexpr (std::floating_point<T>) {
    append_number(text, static_cast<double>(part));
  } else if constexpr (std::signed_integral<T>) {
    append_number(text, static_cast<long long>(part));
  } else if constexpr (std::unsigned_integral<T>) {
    append_number(text, static_cast<unsigned long long>(part));
  } else {
    append_text(text, to_string(part));
  }
}

/// Joins text, numbers and whatever has a `to_string`, in the same way under every locale.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::string joined;
  (append(joined, parts), ...);
  return joined;
}

}  // namespace detail

/// Throws an `Error` whose message is the parts joined: `fail("crop: ", shape, " has no axis ", axis)`.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(detail::text(parts...));
}

}  // namespace plait
