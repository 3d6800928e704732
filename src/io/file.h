#pragma once

#include <cstdint>
#include <exception>
#include <fstream>
#include <span>
#include <string>
#include <string_view>

#include "plait/base/error.h"
#include "plait/base/replace_file.h"
#include "plait/base/shape.h"

// Errors here give only the cause: `naming_file` adds the op and the path.
namespace plait::io {

/// Runs `work`, and puts `op` and `path` in front of the message of whatever it throws.
template <class Work>
auto naming_file(std::string_view op, const std::string& path, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    fail(op, ": ", path, ": ", error.what());
  }
}

/// The bytes in a file. Throws unless it exists and is a regular one, since opening a pipe could wait for ever.
std::uint64_t regular_file_size(const std::string& path);

/// Reads a regular file from start to end.
class FileReader {
 public:
  explicit FileReader(const std::string& path);

  /// The bytes left in the file that is open. A writer may replace the one at its path at any moment.
  std::uint64_t unread() const { return size_ - position_; }

  // These throw if the file ends first.
  void read(void* destination, std::uint64_t bytes);
  std::string read_text(std::uint64_t bytes);

 private:
  std::ifstream file_;
  std::uint64_t size_ = 0, position_ = 0;
};

/// Throws in the name of `subject` if these are booleans, and one of them is neither 0 nor 1.
void check_elements(std::string_view subject, const void* elements, const Type& type);

/// Turns big-endian elements into little-endian ones.
void swap_byte_order(void* elements, const Type& type);

using detail::draft_suffix;
using detail::make_folder;
using detail::replace_file;

}  // namespace plait::io
