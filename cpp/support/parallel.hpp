// Threads are started and joined within a call from Python, so a forked child inherits no broken
// pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "formulas/common.hpp"
#include "support/thread_pool.hpp"

namespace widelimit {

// Runs `work` on this thread and on `helpers` new ones, and waits for them all.
template <class Work>
void with_new_threads(Index helpers, const Work& work) {
  std::vector<std::thread> pool;
  pool.reserve(helpers);
  for (Index i = 0; i < helpers; ++i) {
    try {
      pool.emplace_back(work);
    } catch (const std::system_error&) {
      break;  // at the system's limit on threads, those that started share the work
    }
  }
  work();
  for (std::thread& thread : pool) {
    thread.join();
  }
}

// Calls body(begin, end) over [0, count) in pieces of `grain`, and rethrows the first failure.
template <class Body>
void parallel_for(Index count, Index grain, int threads, const Body& body) {
  std::atomic<Index> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (Index at = next.fetch_add(grain); at < count && !failed; at = next.fetch_add(grain)) {
        body(at, std::min(count, at + grain));
      }
    } catch (...) {
      if (!failed.exchange(true)) {
        failure = std::current_exception();
      }
    }
  };
  const Index helpers =
      std::clamp<Index>(std::min<Index>(threads, (count + grain - 1) / grain) - 1, 0, 1024);
  ThreadPool* const pool = ThreadPool::current();
  if (pool != nullptr && helpers > 0) {
    pool->share(work);
  } else {
    with_new_threads(helpers, work);
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace widelimit
