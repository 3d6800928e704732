#pragma once

#include <memory>

#include "backends/cpu/memory/block.h"
#include "runtime/backend.h"

namespace plait::cpu {

using runtime::Buffer;
using runtime::Ref;

/// A buffer of a CPU device. Its elements follow it in the same allocation, fill a block, or belong to someone else.
class HostBuffer final : public Buffer {
 public:
  /// Uninitialized.
  static Ref<Buffer> make(const Type& type, Device device);
  static Ref<Buffer> borrow(const Type& type, Device device, std::shared_ptr<const void> data);
  /// Another name for the memory of `buffer`, from `offset` bytes on.
  static Ref<Buffer> view(const Type& type, Device device, Buffer& buffer, std::size_t offset = 0);

  static void* data(const Buffer& buffer) { return static_cast<const HostBuffer&>(buffer).data_; }
  static bool is_borrowed(const Buffer& buffer) { return static_cast<const HostBuffer&>(buffer).lender_ != nullptr; }
  /// The elements, kept alive by the pointer.
  static std::shared_ptr<const void> share(Buffer& buffer);

  static void* operator new(std::size_t bytes, std::size_t extra);
  static void operator delete(void* memory) { ::operator delete(memory); }  // NOLINT(misc-new-delete-overloads)

 private:
  HostBuffer(const Type& type, Device device) : Buffer(type, device) {}

  void* data_ = nullptr;
  Block block_;
  std::shared_ptr<const void> lender_;
};

}  // namespace plait::cpu
