#pragma once

#include <string_view>

#include "backends/cpu/kernels/conv_shape.h"
#include "base/thread_pool.h"

namespace plait::cpu {

/// How threads share a convolution: each takes a band of the rows (pixels or tiles), in blocks, and a group of the
/// panels.
class Partition {
 public:
  struct Block {
    std::int64_t first, rows, first_panel, end_panel;
    /// Whether it starts its band.
    bool is_first;
  };

  Partition(const ConvShape& shape, std::int64_t rows, std::int64_t most_rows, double cycles);

  std::int64_t rows_in_block() const { return (rows_ + blocks_ - 1) / blocks_; }
  bool is_by_panels() const { return panel_groups_ > 1; }

  void for_each_block(int task, const auto& work) const {
    const std::int64_t band = task / panel_groups_;
    const std::int64_t group = task % panel_groups_;
    const std::int64_t start = blocks_ * band / bands_;
    for (std::int64_t block = start; block < blocks_ * (band + 1) / bands_; ++block) {
      const std::int64_t first = rows_ * block / blocks_;
      work(Block{first, rows_ * (block + 1) / blocks_ - first, panels_ * group / panel_groups_,
                 panels_ * (group + 1) / panel_groups_, block == start});
    }
  }

  /// Calls `run_task(task, buffers, scratch, epilogue)` for each task, with so many floats of scratch memory.
  Routine routine(const ConvShape& shape, std::string_view method, std::int64_t scratch_floats,
                  const auto& run_task) const {
    const std::size_t stride = scratch_stride(scratch_floats);
    const auto run = [=, tasks = tasks()](void* const* buffers, std::byte* scratch, Epilogue epilogue) {
      detail::run_tasks(tasks, [&](int task) {
        run_task(task, buffers, reinterpret_cast<float*>(scratch + task * stride), epilogue);
      });
    };
    return Routine::in_blocks(shape.outputs(), shape.panel, run, tasks() * stride, note(shape, method));
  }

  /// For a filter's gradient. Each band adds its blocks to a filter of its own, and the result is their sum.
  using AddBlock = std::function<void(const Block&, void* const* buffers, float* filter, float* scratch)>;
  Routine summing_routine(const ConvShape& shape, std::string_view method, std::int64_t scratch_floats,
                          const AddBlock& add_block) const;

 private:
  int tasks() const { return bands_ * panel_groups_; }
  std::size_t scratch_stride(std::int64_t floats) const;
  std::string note(const ConvShape& shape, std::string_view method) const;

  std::int64_t rows_, panels_, blocks_ = 1;
  int bands_ = 1, panel_groups_ = 1;
};

}  // namespace plait::cpu
