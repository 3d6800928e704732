#pragma once

#include <gtest/gtest.h>
#include <plait/plait.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <functional>

#include "base/thread_pool.h"

namespace plait {

/// How many pages of a variable's memory `work` reads or writes. Each is locked until its first use.
inline int touched_pages(const Variable& variable, const std::function<void()>& work) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  static std::atomic<int> count;
  static const auto page_of = [](const void* address) {
    return static_cast<char*>(const_cast<void*>(address)) - reinterpret_cast<std::uintptr_t>(address) % page;
  };
  char* const first = page_of(host_data(variable.value()).get()) + page;
  const std::size_t length = (variable.type().bytes() / page - 1) * page;

  struct sigaction unlock = {}, before = {};
  unlock.sa_flags = SA_SIGINFO;
  unlock.sa_sigaction = [](int, siginfo_t* fault, void*) {
    ++count;
    if (mprotect(page_of(fault->si_addr), page, PROT_READ | PROT_WRITE) != 0) std::abort();
  };
  count = 0;
  sigaction(SIGSEGV, &unlock, &before);
  mprotect(first, length, PROT_NONE);
  // The pool's threads take no signals.
  const auto serially = [](int tasks, detail::FunctionRef<void(int)> task) {
    for (int i = 0; i < tasks; ++i) task(i);
  };
  const detail::TaskRunner runner = serially;
  detail::divert_tasks(&runner);
  EXPECT_NO_THROW(work());
  detail::divert_tasks(nullptr);
  mprotect(first, length, PROT_READ | PROT_WRITE);
  sigaction(SIGSEGV, &before, nullptr);
  return count;
}

}  // namespace plait
