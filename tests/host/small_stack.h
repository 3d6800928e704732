#pragma once

#include <pthread.h>

#include "new_process.h"

namespace plait {

/// Runs `work` as a new process's first use of Plait, on a thread with 64 KB of stack, and again with 128 KB.
inline void on_small_stacks(const std::function<void()>& work) {
#ifdef __SANITIZE_ADDRESS__
  constexpr std::size_t kilobyte = 4 << 10;  // Its frames are that much larger.
#else
  constexpr std::size_t kilobyte = 1 << 10;
#endif
  for (const std::size_t size : {64, 128}) {
    in_new_process([&] {
      pthread_attr_t attributes;
      pthread_attr_init(&attributes);
      pthread_attr_setstacksize(&attributes, size * kilobyte);
      pthread_attr_setguardsize(&attributes, 1 << 20);  // So that no large frame steps over it.
      const auto body = [](void* given) -> void* { return (*static_cast<std::function<void()>*>(given))(), nullptr; };
      pthread_t thread{};
      ASSERT_EQ(pthread_create(&thread, &attributes, body, const_cast<std::function<void()>*>(&work)), 0);
      pthread_join(thread, nullptr);
      pthread_attr_destroy(&attributes);
    });
  }
}

}  // namespace plait
