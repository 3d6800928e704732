#pragma once

#include <string>

namespace plait::cpu {

/// The processor that all CPU kernels are for: the host's, or one with no more than what `PLAIT_CPU` names.
struct Target {
  /// As LLVM spells them.
  std::string processor, features;
  int vector_bytes = 16;
  int vector_registers = 16;
  /// Whether masked loads and stores cost no more than plain ones.
  bool has_cheap_masks = false;
  /// How many threads share a kernel, and the least work that is worth sharing.
  int threads = 1;
  double min_parallel_cycles = 16000;
};

/// Its `threads` is 1. The first call also limits Highway and oneDNN to it, so it comes before any use of them. Both
/// are Plait's private copies, and a host program's own keep their settings.
const Target& target();

}  // namespace plait::cpu
