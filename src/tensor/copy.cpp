#include "plait/tensor/copy.h"

#include <algorithm>

namespace plait::detail {

ObjectArena::~ObjectArena() {
  for (; !objects_.empty(); objects_.pop_back()) {
    if (objects_.back().destroy != nullptr) objects_.back().destroy(objects_.back().address);
  }
}

std::byte* ObjectArena::allocate(std::size_t size, std::size_t alignment) {
  std::size_t space = size + alignment;
  void* start = blocks_.emplace_back(space).data();
  return static_cast<std::byte*>(std::align(alignment, size, start, space));
}

bool ObjectArena::is_taken(const std::byte* address) const {
  return std::ranges::any_of(objects_,
                             [&](const Object& object) { return object.address == address && object.size > 0; });
}

void ObjectArena::fill_gaps(std::byte* image, const void* source, std::size_t size) const {
  std::vector<bool> taken(size);
  for (const Object& object : objects_) std::fill_n(taken.begin() + (object.address - image), object.size, true);
  for (std::size_t i = 0; i < size; ++i) {
    if (!taken[i]) image[i] = static_cast<const std::byte*>(source)[i];
  }
}

}  // namespace plait::detail
