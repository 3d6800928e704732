#include "plait/io/checkpoints.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <filesystem>
#include <future>
#include <mutex>

#include "io/file.h"

namespace plait::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "checkpoint-", extension = ".safetensors";

std::string file_name(std::uint64_t number) {
  constexpr std::size_t width = 6;
  const std::string digits = std::to_string(number);
  return detail::text(prefix, std::string(width - std::min(width, digits.size()), '0'), digits, extension);
}

struct Listing {
  std::map<std::uint64_t, std::string> checkpoints;
  /// What killed writers left.
  std::vector<std::string> drafts;
};

Listing list(const std::string& folder) {
  Listing listing;
  for (const fs::path& path : naming_file("checkpoints", folder, [&] { return fs::directory_iterator(folder); })) {
    const std::string name = path.filename();
    if (!name.starts_with(prefix)) continue;
    std::uint64_t number = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (name == file_name(number)) listing.checkpoints[number] = path;
    if (name.starts_with(detail::text(file_name(number), draft_suffix))) listing.drafts.push_back(path);
  }
  return listing;
}

void remove(const std::string& path) {
  naming_file("checkpoints", path, [&] { fs::remove(path); });
}

void add_checkpoint(const std::string& folder, int keep, const Safetensors& file) {
  auto [older, drafts] = list(folder);
  for (const std::string& draft : drafts) remove(draft);
  write_safetensors(fs::path(folder) / file_name(older.empty() ? 1 : older.rbegin()->first + 1), file.tensors,
                    file.metadata);
  for (; std::ssize(older) >= keep; older.erase(older.begin())) remove(older.begin()->second);
}

}  // namespace

struct Checkpoints::Writer {
  /// Held from a snapshot until its write has begun, so that a later checkpoint never holds an earlier state.
  std::mutex write_mutex;
  std::future<void> pending;

  void finish() {
    if (pending.valid()) pending.get();
  }
};

Checkpoints::Checkpoints(std::string folder, int keep)
    : folder_(std::move(folder)), keep_(keep), writer_(std::make_unique<detail::PerProcess<Writer>>()) {
  if (keep < 1) fail("checkpoints: at least 1 must be kept, but keep is ", keep);
  if (folder_.empty()) fail("checkpoints: the folder's name is empty; use \".\" for the current one");
  naming_file("checkpoints", folder_, [&] { make_folder(folder_); });
}

Checkpoints::~Checkpoints() {
  try {
    wait();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "plait: the last checkpoint was not saved: %s\n", error.what());
  }
}

void Checkpoints::write(const detail::StateSlots<const Tensor>& slots, const Metadata& metadata,
                        bool in_background) const {
  const std::scoped_lock lock(writer_->get().write_mutex);
  writer_->get().finish();
  Safetensors state = detail::to_file(slots, metadata);
  if (!in_background) return add_checkpoint(folder_, keep_, state);
  // Tensors never change, so holding them is the snapshot. They are let go as soon as they are written.
  writer_->get().pending = std::async(std::launch::async, [this, snapshot = std::move(state)]() mutable {
    add_checkpoint(folder_, keep_, std::exchange(snapshot, {}));
  });
}

void Checkpoints::wait() const {
  const std::scoped_lock lock(writer_->get().write_mutex);
  writer_->get().finish();
}

std::optional<Metadata> Checkpoints::read(const detail::StateSlots<Tensor>& slots, LoadOptions options) const {
  wait();
  for (std::vector<std::string> found = paths(); !found.empty(); found = paths()) {
    Safetensors file;
    try {
      file = read_safetensors(found.back());
    } catch (const Error& error) {
      // A writer may have just replaced it with a newer one.
      if (!fs::exists(fs::symlink_status(found.back()))) continue;
      fail(error.what(), found.size() > 1 ? "; remove it to resume from the checkpoint before" : "");
    }
    return detail::from_file(slots, std::move(file), options, found.back());
  }
  return std::nullopt;
}

std::vector<std::string> Checkpoints::paths() const {
  std::vector<std::string> found;
  for (const auto& [number, path] : list(folder_).checkpoints) found.push_back(path);
  return found;
}

}  // namespace plait::io
