#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/base/background.h"
#include "plait/io/state.h"

namespace plait::io {

/// A folder of numbered safetensors files, each the whole state of a run: `std::tie(model, optimizer, position)`.
///
/// A new file appears whole or not at all, and old ones go only once it is on disk, so neither a kill nor a full disk
/// costs the last good one. Any threads of one process may save to a folder, and any process may restore from it.
class Checkpoints {
 public:
  /// Makes the folder if need be. The last `keep` checkpoints stay in it, and other files are left alone.
  explicit Checkpoints(std::string folder, int keep = 3);
  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;
  /// Waits for a save in the background. If that fails, all it can do is say so on standard error: call `wait` first.
  ~Checkpoints();

  /// Adds a checkpoint, which is on disk when this returns.
  template <class Tree>
  void save(const Tree& tree, const Metadata& metadata = {}) const {
    write(detail::StateSlots<const Tensor>(tree), metadata, /*in_background=*/false);
  }

  /// Takes the state as it is now, and writes it on another thread while the caller goes on. One write is in progress
  /// at most: the next save waits for it, and throws if it failed.
  template <class Tree>
  void save_in_background(const Tree& tree, const Metadata& metadata = {}) const {
    write(detail::StateSlots<const Tensor>(tree), metadata, /*in_background=*/true);
  }

  /// Waits for a save in the background, and throws if it failed.
  void wait() const;

  /// Loads the newest checkpoint as `io::load` does, and returns its metadata, or nothing if there is no checkpoint.
  /// A damaged one is refused rather than skipped.
  template <class Tree>
  std::optional<Metadata> restore(Tree&& tree, LoadOptions options = {}) const {
    return read(detail::slots_to_load<Tree>(tree), options);
  }

  /// The checkpoints that are on disk, oldest first.
  std::vector<std::string> paths() const;

 private:
  void write(const detail::StateSlots<const Tensor>& slots, const Metadata& metadata, bool in_background) const;
  std::optional<Metadata> read(const detail::StateSlots<Tensor>& slots, LoadOptions options) const;

  struct Writer;
  std::string folder_;
  int keep_;
  std::unique_ptr<detail::PerProcess<Writer>> writer_;
};

}  // namespace plait::io
