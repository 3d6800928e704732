// Saving over a file changes its contents and nothing else, on any file system.

#include <gtest/gtest.h>
#include <plait/plait.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "expectations.h"
#include "new_process.h"
#include "scratch_folder.h"

namespace {
int flush_error = 0;
}  // namespace

// Stands in for a file system that cannot flush, or fails to.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" int fsync(int file) {
  if (flush_error == 0) return static_cast<int>(syscall(SYS_fsync, file));
  errno = flush_error;
  return -1;
}

namespace plait {
namespace {

namespace fs = std::filesystem;

class SavingOver : public testing::Test {
 protected:
  void TearDown() override { flush_error = 0; }

  static void save(const std::string& path, int value) { io::write_npy(path, tensor(value)); }
  static int load(const std::string& path) { return io::read_npy(path).item<int>(); }
  static struct stat status_of(const std::string& path) {
    struct stat found{};
    stat(path.c_str(), &found);
    return found;
  }
  std::ptrdiff_t file_count() const { return std::distance(fs::directory_iterator(folder.path()), {}); }

  ScratchFolder folder;
  std::string path = folder.path("x.npy");
};

TEST_F(SavingOver, SucceedsWhereNothingCanBeFlushed) {
  for (const int error : {EINVAL, ENOTSUP, ENOSYS}) {
    flush_error = error;
    save(path, error);
    EXPECT_EQ(load(path), error);
    const io::Checkpoints checkpoints(folder.path(detail::text(error, "/new")));
    checkpoints.save(Variable(tensor(1)));
    EXPECT_EQ(checkpoints.paths().size(), 1);
  }
}

TEST_F(SavingOver, KeepsTheOldFileIfTheDiskFails) {
  save(path, 1);
  flush_error = EIO;
  EXPECT_REFUSED(save(path, 2), "x.npy", "cannot flush");
  EXPECT_EQ(load(path), 1);
  EXPECT_EQ(file_count(), 1);
}

TEST_F(SavingOver, KeepsTheModeWhateverTheUmask) {
  const mode_t before = umask(022);
  save(path, 0);
  EXPECT_EQ(status_of(path).st_mode & 0777, 0644);
  for (const mode_t mode : {0664, 0666, 0600, 0440}) {
    chmod(path.c_str(), mode);
    save(path, 1);
    EXPECT_EQ(status_of(path).st_mode & 0777, mode);
  }
  umask(before);
}

TEST_F(SavingOver, KeepsTheOwnerAndGroup) {
  save(path, 0);
  if (chown(path.c_str(), 1234, 5678) != 0) GTEST_SKIP() << "only root can give a file away";
  save(path, 1);
  EXPECT_EQ(status_of(path).st_uid, 1234);
  EXPECT_EQ(status_of(path).st_gid, 5678);
}

TEST_F(SavingOver, KeepsTheAccessControlList) {
  // The version, and then tags with permissions and ids: the owner and user 1234 may write, and nobody else may read.
  constexpr std::uint32_t none = -1;
  using List = std::array<std::uint32_t, 11>;
  const List list = {2, 0x60001, none, 0x60002, 1234, 0x4, none, 0x60010, none, 0x20, none};
  save(path, 0);
  if (setxattr(path.c_str(), "system.posix_acl_access", list.data(), sizeof(list), 0) != 0) {
    GTEST_SKIP() << "the file system has no such lists";
  }
  save(path, 1);
  List found{};
  getxattr(path.c_str(), "system.posix_acl_access", found.data(), sizeof(found));
  EXPECT_EQ(found, list);
}

TEST_F(SavingOver, GoesThroughSymbolicLinks) {
  fs::create_directory(folder.path("runs"));
  fs::create_symlink("runs/latest.npy", path);
  fs::create_symlink("7.npy", folder.path("runs/latest.npy"));
  for (const int value : {1, 2}) {  // At first the links lead nowhere.
    save(path, value);
    EXPECT_TRUE(fs::is_symlink(path) && fs::is_symlink(folder.path("runs/latest.npy")));
    EXPECT_EQ(load(folder.path("runs/7.npy")), value);
  }
  fs::create_symlink("loop.npy", folder.path("loop.npy"));
  EXPECT_REFUSED(save(folder.path("loop.npy"), 1), "loop.npy", "form a loop");
}

TEST_F(SavingOver, TakesTheLongestName) {
  const std::string longest = folder.path(std::string(255, 'x'));
  save(longest, 1);
  EXPECT_EQ(load(longest), 1);
  EXPECT_REFUSED(save(longest + "x", 1), "too long");
  EXPECT_EQ(file_count(), 1);
}

}  // namespace
}  // namespace plait
