#include "plait/serve/replay_buffer.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <new>
#include <random>

#include "plait/base/background.h"
#include "plait/tensor/host_call.h"

namespace plait::detail {

/// Row number n, counting all that were ever added, is at n modulo the capacity.
struct Ring::State {
  State(const Rows& example, std::int64_t rows) : layout("ReplayBuffer", example), capacity(rows) {
    if (capacity < 1) fail("ReplayBuffer: the capacity must be at least 1, but is ", capacity);
    for (std::size_t i = 0; i < layout.columns().size(); ++i) {
      const Type type = layout.type(i, capacity);
      check_shape("ReplayBuffer", type.shape);
      columns.emplace_back(new (std::nothrow) char[type.bytes()]);  // Its pages take memory only once they are used.
      if (!columns.back()) fail("ReplayBuffer: there is no memory for ", type, "; lower the capacity");
    }
  }

  std::int64_t size() const { return std::min(added, capacity); }

  /// Every use of the buffer starts here, in the name of `call`.
  std::unique_lock<std::mutex> lock(std::string_view call) {
    refuse_while_tracing(call);
    std::unique_lock held(waits.get().mutex);
    if (adding) fail(call, ": this process was forked in the middle of an add, so its copy of the buffer is torn");
    return held;
  }

  /// The rows numbered `number(0)` to `number(count - 1)`.
  template <class Number>
  std::vector<Tensor> gather(std::int64_t count, const Number& number) const {
    std::vector<Tensor> tensors;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const std::size_t bytes = layout.columns()[i].bytes();
      tensors.push_back(make_tensor(layout.type(i, count), [&](void* destination) {
        for (std::int64_t row = 0; row < count; ++row) {
          std::copy_n(columns[i].get() + number(row) % capacity * bytes, bytes,
                      static_cast<char*>(destination) + row * bytes);
        }
      }));
    }
    return tensors;
  }

  const Layout layout;
  const std::int64_t capacity;
  struct Waits {
    std::mutex mutex;
    std::condition_variable_any grown;
  };
  PerProcess<Waits> waits;
  std::atomic<bool> adding = false;
  std::vector<std::unique_ptr<char[]>> columns;
  std::int64_t added = 0;
};

Ring::Ring(const Rows& example, std::int64_t capacity) : state_(std::make_shared<State>(example, capacity)) {}

void Ring::add(const Rows& rows) const {
  refuse_while_tracing("ReplayBuffer::add");
  State& ring = *state_;
  const std::int64_t count = ring.layout.count(rows);
  std::vector<std::shared_ptr<const void>> sources;
  for (const Tensor* x : rows.tensors) sources.push_back(host_data(*x));
  {
    const auto lock = ring.lock("ReplayBuffer::add");
    ring.adding = true;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const std::size_t bytes = ring.layout.columns()[i].bytes();
      for (std::int64_t row = 0; row < count; ++row) {
        char* slot = ring.columns[i].get() + (ring.added + row) % ring.capacity * bytes;
        std::copy_n(static_cast<const char*>(sources[i].get()) + row * bytes, bytes, slot);
      }
    }
    ring.added += count;
    ring.adding = false;
  }
  ring.waits.get().grown.notify_all();
}

std::int64_t Ring::size() const {
  const auto lock = state_->lock("ReplayBuffer::size");
  return state_->size();
}

std::int64_t Ring::added() const {
  const auto lock = state_->lock("ReplayBuffer::added");
  return state_->added;
}

bool Ring::wait_until_added(std::int64_t count, const std::stop_token& stop) const {
  auto lock = state_->lock("ReplayBuffer::wait_until_added");
  return state_->waits.get().grown.wait(lock, stop, [&] { return state_->added >= count; }) && !stop.stop_requested();
}

std::vector<Tensor> Ring::sample(std::int64_t count, std::uint64_t seed) const {
  constexpr std::int64_t most = 1 << 24;
  if (count < 1 || count > most) fail("sample: the count must be from 1 to ", most, ", but is ", count);
  std::vector<std::uint64_t> draws(count);
  std::generate(draws.begin(), draws.end(), std::mt19937_64(seed));
  const auto lock = state_->lock("ReplayBuffer::sample");
  const std::int64_t size = state_->size();
  if (size == 0) fail("sample: the replay buffer is empty; call wait_until_added first");
  return state_->gather(count, [&](std::int64_t row) { return draws[row] % size; });
}

std::vector<Tensor> Ring::contents() const {
  const auto lock = state_->lock("ReplayBuffer::contents");
  const std::int64_t oldest = state_->added - state_->size();
  return state_->gather(state_->size(), [&](std::int64_t row) { return oldest + row; });
}

}  // namespace plait::detail
