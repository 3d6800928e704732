#include "backends/cpu/memory/host_buffer.h"

#include "plait/runtime/memory.h"

namespace plait::cpu {

void* HostBuffer::operator new(std::size_t bytes, std::size_t extra) try {
  return ::operator new(bytes + extra);
} catch (const std::bad_alloc&) {
  release_idle_memory();
  return ::operator new(bytes + extra);
}

Ref<Buffer> HostBuffer::make(const Type& type, Device device) {
  constexpr std::size_t most_inline = 4096;
  const std::size_t bytes = type.bytes();
  const bool is_inline = bytes <= most_inline && !guards_pages();
  std::size_t room = is_inline ? bytes + cache_line : 0;
  auto* buffer = new (room) HostBuffer(type, device);
  auto made = Ref<Buffer>::adopt(buffer);
  if (is_inline) {
    buffer->data_ = buffer + 1;
    std::align(cache_line, bytes, buffer->data_, room);
  } else {
    buffer->block_ = Block(bytes);
    buffer->data_ = bytes == 0 ? static_cast<void*>(buffer) : buffer->block_.data();
  }
  return made;
}

Ref<Buffer> HostBuffer::borrow(const Type& type, Device device, std::shared_ptr<const void> data) {
  if (type.size() == 0) return make(type, device);
  auto* buffer = new (0) HostBuffer(type, device);
  buffer->data_ = const_cast<void*>(data.get());
  buffer->lender_ = std::move(data);
  return Ref<Buffer>::adopt(buffer);
}

Ref<Buffer> HostBuffer::view(const Type& type, Device device, Buffer& buffer, std::size_t offset) {
  return borrow(type, device, {share(buffer), static_cast<std::byte*>(data(buffer)) + offset});
}

std::shared_ptr<const void> HostBuffer::share(Buffer& buffer) {
  // Going straight to the lender keeps views of views from forming a chain.
  if (is_borrowed(buffer)) return static_cast<HostBuffer&>(buffer).lender_;
  return {std::make_shared<Ref<Buffer>>(Ref<Buffer>::share(&buffer)), data(buffer)};
}

}  // namespace plait::cpu
