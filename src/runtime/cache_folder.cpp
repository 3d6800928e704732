#include "runtime/cache_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <system_error>
#include <vector>

#include "plait/base/error.h"

namespace plait::runtime {
namespace {

using detail::Descriptor;
using detail::text;

/// Entries, and drafts of them. Nothing else in the folder is counted or deleted.
constexpr const char* own_names = "[0-9]*.plait-code*";
std::string name_of(std::uint64_t entry) { return text(entry, ".plait-code"); }

std::string last_error() { return std::generic_category().message(errno); }

std::int64_t size_on_disk(std::int64_t bytes) {
  constexpr std::int64_t block = 4096;
  return (bytes / block + 1) * block;
}

bool is_private(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

int open_folder(const std::string& path) {
  std::filesystem::path made;
  for (const auto& part : std::filesystem::path(path)) ::mkdir((made /= part).c_str(), S_IRWXU);
  return ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

}  // namespace

CacheFolder::CacheFolder(std::string_view subject, const std::string& path, std::int64_t max_bytes)
    : folder_(open_folder(path)), max_bytes_(max_bytes) {
  struct stat status{};
  if (folder_.number < 0 || ::fstat(folder_.number, &status) != 0) {
    fail(subject, ": cannot make or open the folder \"", path, "\": ", last_error());
  }
  if (is_private(status)) return;
  fail(subject, ": the disk cache holds code that gets executed, so only its user may write in it, but ", path,
       status.st_uid != geteuid() ? " belongs to another user. Choose a folder of your own"
                                  : " is open to others. Choose a new folder, or run chmod go-w on this one");
}

std::optional<std::string> CacheFolder::read(std::uint64_t entry) const {
  // Opening a pipe must not wait.
  const Descriptor file(
      ::openat(folder_.number, name_of(entry).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file.number < 0 && errno == ENOENT) return std::nullopt;
  struct stat status{};
  if (::fstat(file.number, &status) != 0 || !S_ISREG(status.st_mode) || !is_private(status) ||
      status.st_size > max_bytes_) {
    fail("it is not a private file that fits in the cache");
  }
  std::string contents(status.st_size, '\0');
  for (std::size_t done = 0; done < contents.size();) {
    const ssize_t count = ::read(file.number, contents.data() + done, contents.size() - done);
    if (count <= 0) fail("it cannot be read");
    done += count;
  }
  ::futimens(file.number, nullptr);  // The time of its last use.
  return contents;
}

void CacheFolder::write(std::uint64_t entry, std::string_view contents) {
  make_room(size_on_disk(std::ssize(contents)));
  // Waiting for the disk would take longer than generating a kernel, so nothing is flushed.
  replace_file(folder_, name_of(entry), {&contents, 1}, detail::FileKind::cache_entry);
}

void CacheFolder::make_room(std::int64_t bytes) {
  if (bytes > max_bytes_) fail("it does not fit in the cache");
  const std::scoped_lock lock(mutex_);
  if (bytes > allowance_) {
    // Other processes write too, so this one looks again after each eighth of the limit.
    allowance_ = std::max(bytes, max_bytes_ / 8);
    shrink_to(max_bytes_ - allowance_);
  }
  allowance_ -= bytes;
}

void CacheFolder::shrink_to(std::int64_t bytes) const {
  struct File {
    std::pair<std::int64_t, std::int64_t> last_use;
    std::int64_t size;
    std::string name;
  };
  const auto close = [](DIR* opened) { ::closedir(opened); };
  const std::unique_ptr<DIR, decltype(close)> listing(::fdopendir(::openat(folder_.number, ".", O_RDONLY | O_CLOEXEC)));
  if (!listing) fail(last_error());
  std::vector<File> files;
  while (const dirent* next = ::readdir(listing.get())) {
    struct stat status{};
    if (::fnmatch(own_names, next->d_name, 0) == 0 &&
        ::fstatat(folder_.number, next->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
      files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, size_on_disk(status.st_size), next->d_name});
    }
  }
  std::ranges::sort(files, std::greater(), &File::last_use);
  for (const File& file : files) {
    bytes -= file.size;
    if (bytes < 0) ::unlinkat(folder_.number, file.name.c_str(), 0);
  }
}

}  // namespace plait::runtime
