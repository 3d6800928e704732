#include "plait/base/background.h"

#include <pthread.h>

#include <utility>

#include "base/threads.h"

namespace plait::detail {
namespace {

thread_local const Inside* innermost = nullptr;

}  // namespace

int fork_depth() {
  static constinit int depth = 0;
  [[maybe_unused]] static const int counting = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

NoCancellation::NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state_); }
NoCancellation::~NoCancellation() { pthread_setcancelstate(state_, nullptr); }

Inside::Inside(const void* object) : object_(object), outer_(std::exchange(innermost, this)) {}

Inside::~Inside() { innermost = outer_; }

bool Inside::of(const void* object) {
  for (const Inside* each = innermost; each != nullptr; each = each->outer_) {
    if (each->object_ == object) return true;
  }
  return false;
}

ThreadGroup::~ThreadGroup() {
  for (std::thread& thread : threads_) thread.detach();
}

void ThreadGroup::start(std::function<void()> work) {
  started_at_ = fork_depth();
  const ThreadStartScope anywhere;
  threads_.emplace_back([this, run = std::move(work)] {
    const Inside inside(this);
    run();
  });
}

void ThreadGroup::join() {
  if (Inside::of(this)) return;
  const std::scoped_lock lock(joining_);
  for (; !threads_.empty(); threads_.pop_back()) threads_.back().join();
}

}  // namespace plait::detail
