#include "io/file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace plait::io {
namespace {

void check(bool succeeded, std::string_view action) {
  if (!succeeded) fail("cannot ", action, ": ", std::generic_category().message(errno));
}

}  // namespace

std::uint64_t regular_file_size(const std::string& path) {
  struct stat status{};
  check(::stat(path.c_str(), &status) == 0 && ::access(path.c_str(), R_OK) == 0, "open it");
  if (!S_ISREG(status.st_mode)) fail("it is not a regular file");
  return status.st_size;
}

FileReader::FileReader(const std::string& path) {
  if (regular_file_size(path) == 0) fail("it is empty");
  file_.open(path, std::ios::binary | std::ios::ate);
  check(file_.good(), "open it");
  size_ = file_.tellg();
  file_.seekg(0);
}

void FileReader::read(void* destination, std::uint64_t bytes) {
  if (!file_.read(static_cast<char*>(destination), static_cast<std::streamsize>(bytes))) fail("it is truncated");
  position_ += bytes;
}

std::string FileReader::read_text(std::uint64_t bytes) {
  if (bytes > unread()) fail("it is truncated: it has ", size_, " bytes, and its header ends at ", position_ + bytes);
  std::string text(bytes, ' ');
  read(text.data(), bytes);
  return text;
}

void check_elements(std::string_view subject, const void* elements, const Type& type) {
  const std::span bytes(static_cast<const std::uint8_t*>(elements), type.bytes());
  if (type.dtype == boolean && std::any_of(bytes.begin(), bytes.end(), [](int byte) { return byte > 1; })) {
    fail(subject, " has a boolean that is neither 0 nor 1");
  }
}

void swap_byte_order(void* elements, const Type& type) {
  auto* first = static_cast<char*>(elements);
  const std::size_t width = size_of(type.dtype);
  const std::size_t bytes = width == 1 ? 0 : type.bytes();
  for (std::size_t i = 0; i < bytes; i += width) std::reverse(first + i, first + i + width);
}

}  // namespace plait::io
