#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "plait/base/replace_file.h"

namespace plait::runtime {

/// Numbered files that only this user can have written, of a bounded total size. Any number of threads and processes
/// may share them. A crash can leave a file with any contents.
class CacheFolder {
 public:
  /// Makes the folder if need be. Throws in the name of `subject` if another user could write in it.
  CacheFolder(std::string_view subject, const std::string& path, std::int64_t max_bytes);

  /// Nothing if there is no such file. Throws if it cannot be read or trusted.
  std::optional<std::string> read(std::uint64_t entry) const;
  /// Replaces the file at once, or throws. To make room, it deletes those that were used longest ago.
  void write(std::uint64_t entry, std::string_view contents);

 private:
  void make_room(std::int64_t bytes);
  void shrink_to(std::int64_t bytes) const;

  /// All access goes through this, so that nobody can put another folder in the place of the one that was checked.
  const detail::Descriptor folder_;
  const std::int64_t max_bytes_;
  std::mutex mutex_;
  /// How much may be written before the folder is measured again.
  std::int64_t allowance_ = 0;
};

}  // namespace plait::runtime
