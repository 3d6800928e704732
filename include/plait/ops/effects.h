#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

#include "plait/tensor/tensor.h"

// Checking and reporting while a program runs. These happen in the order in which they are written, in eager and
// compiled code alike and on every device. A gradient does not repeat them.
namespace plait {

namespace detail {

/// Text with tensors in it.
class Message {
 public:
  template <class... Parts>
  explicit Message(const Parts&... parts) {
    (add(parts), ...);
  }

  std::string format;
  std::vector<Tensor> values;

 private:
  void add(const Tensor& value);
  void add(const auto& part) { add_text(text(part)); }
  void add_text(std::string_view part);
};

/// Whether the condition has its value already, and no element of it is false.
bool is_known_to_hold(const Tensor& condition);
void add_check(const Tensor& condition, Message message);
void add_print(Message message);

}  // namespace detail

/// Fails the call with a `CheckError` unless every element of the boolean `condition` is true. A compiled call that
/// fails assigns to no variable. The message is the parts joined: text, numbers and tensors. Of a tensor that has an
/// element or a row for each element of the condition, it shows the one that failed first.
///
///     check(p >= 0, "a probability must not be negative, but is ", p);
template <class... Parts>
void check(const Tensor& condition, std::string_view message, const Parts&... parts) {
  if (!detail::is_known_to_hold(condition)) detail::add_check(condition, detail::Message(message, parts...));
}

/// Writes the parts as a line of standard output, with the values that the tensors have when the program runs.
template <class... Parts>
void debug_print(const Parts&... parts) {
  detail::add_print(detail::Message(parts...));
}

}  // namespace plait
