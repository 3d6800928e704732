#pragma once

#include <span>
#include <string>
#include <string_view>

// Writing a file so that no reader sees part of it. Errors here give only the cause, and callers add the op and the
// path.
namespace plait::detail {

/// Closes a file, if `open` gave one.
class Descriptor {
 public:
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  const int number;
};

/// What follows a file's name, before a number, while the file is being written.
inline constexpr std::string_view draft_suffix = ".partial-";

enum class FileKind {
  /// It is on the disk before the call returns, and has the owner and permissions of the one that it replaces.
  durable,
  /// It is for this user alone, and a crash may damage it.
  cache_entry,
};

/// Makes `parts`, joined, the contents of the file `name` in `folder`, by writing a draft and renaming it.
void replace_file(const Descriptor& folder, const std::string& name, std::span<const std::string_view> parts,
                  FileKind kind);

/// The same for a durable file at `path`, or at the end of the symbolic links that start there.
void replace_file(const std::string& path, std::span<const std::string_view> parts);

/// Makes a folder and those above it, durably, unless it exists.
void make_folder(const std::string& path);

}  // namespace plait::detail
