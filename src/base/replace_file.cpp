#include "plait/base/replace_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>

#include "plait/base/error.h"

namespace plait::detail {
namespace {

namespace fs = std::filesystem;

void check(bool succeeded, std::string_view action) {
  if (!succeeded) fail("cannot ", action, ": ", std::generic_category().message(errno));
}

void write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.number, bytes.data(), bytes.size());
    check(written >= 0 || errno == EINTR, "write it");
    if (written > 0) bytes.remove_prefix(written);
  }
}

/// Some network and FUSE file systems have no way to flush, above all a folder. That is no failure.
void flush(const Descriptor& file) {
  check(TEMP_FAILURE_RETRY(::fsync(file.number)) == 0 || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS,
        "flush it to disk");
}

/// A user may be allowed to write in a folder but not to open it.
void flush_folder(int base, const char* path) {
  const Descriptor folder(::openat(base, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.number >= 0) flush(folder);
}

/// Gives `draft`, which only its owner can read, as much of the access to `old` as this user and file system allow.
void copy_access(const Descriptor& old, const struct stat& status, const Descriptor& draft) {
  mode_t mode = status.st_mode & 0777;
  if (::fchown(draft.number, status.st_uid, status.st_gid) != 0 && ::fchown(draft.number, -1, status.st_gid) != 0) {
    mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;  // Another group gets no more than anyone had.
  }
  constexpr const char* acl_name = "system.posix_acl_access";
  std::string acl(XATTR_SIZE_MAX, '\0');
  if (const ssize_t size = ::fgetxattr(old.number, acl_name, acl.data(), acl.size()); size > 0) {
    ::fsetxattr(draft.number, acl_name, acl.data(), size, 0);
  } else {
    ::fremovexattr(draft.number, acl_name);  // The folder may have given it one.
  }
  ::fchmod(draft.number, mode);
}

/// The last link may name a file that is yet to be made.
fs::path end_of_links(fs::path path) {
  std::error_code unreadable;
  for (int links = 0; fs::is_symlink(path, unreadable); ++links) {
    if (links == 40) fail("its symbolic links form a loop");
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number >= 0) ::close(number);
}

void replace_file(const Descriptor& folder, const std::string& name, std::span<const std::string_view> parts,
                  FileKind kind) {
  const bool is_durable = kind == FileKind::durable;
  struct stat status{};
  const bool exists = is_durable && ::fstatat(folder.number, name.c_str(), &status, 0) == 0;
  if (exists && !S_ISREG(status.st_mode)) fail("it is not a regular file");

  // The draft is in the same folder because a rename is atomic only within one file system.
  const std::string ending = text(draft_suffix, std::random_device()());
  const std::string draft = name.substr(0, NAME_MAX - ending.size()) + ending;
  const Descriptor file(::openat(folder.number, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                 is_durable && !exists ? 0666 : 0600));
  check(file.number >= 0, "write in its folder");
  try {
    if (exists) {
      copy_access(Descriptor(::openat(folder.number, name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)), status, file);
    }
    for (const std::string_view part : parts) write_all(file, part);
    if (is_durable) flush(file);
    check(::renameat(folder.number, draft.c_str(), folder.number, name.c_str()) == 0, "replace it");
  } catch (...) {
    ::unlinkat(folder.number, draft.c_str(), 0);
    throw;
  }
  if (is_durable) flush_folder(folder.number, ".");
}

void replace_file(const std::string& path, std::span<const std::string_view> parts) {
  const fs::path target = end_of_links(path);
  const Descriptor folder(::open((target.parent_path() / ".").c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  check(folder.number >= 0, "write in its folder");
  replace_file(folder, target.has_filename() ? target.filename() : ".", parts, FileKind::durable);
}

void make_folder(const std::string& path) {
  if (fs::is_directory(path)) return;
  const fs::path parent = fs::absolute(path).parent_path();
  if (!fs::exists(parent)) make_folder(parent);
  check(::mkdir(path.c_str(), 0777) == 0 || (errno == EEXIST && fs::is_directory(path)), "make the folder");
  flush_folder(AT_FDCWD, parent.c_str());
}

}  // namespace plait::detail
