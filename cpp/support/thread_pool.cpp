#include "support/thread_pool.hpp"

#include <chrono>
#include <system_error>

namespace widelimit {
namespace {

// How long an idle helper spins, waiting for more work, before it goes to sleep.
constexpr std::chrono::microseconds kPatience{300};
thread_local ThreadPool* attached = nullptr;

}  // namespace

void ThreadPool::attach() { attached = this; }

ThreadPool* ThreadPool::current() { return attached; }

void ThreadPool::shut_down() {
  if (attached == this) {
    attached = nullptr;
  }
  stopped_ = true;
  ++calls_;
  calls_.notify_all();
  for (std::thread& helper : helpers_) {
    helper.join();
  }
  helpers_.clear();
}

void ThreadPool::share(const std::function<void()>& work) {
  for (; wanted_ > 0; --wanted_) {
    try {
      helpers_.emplace_back([this] { wait_for_work(); });
    } catch (const std::system_error&) {
      wanted_ = 1;  // at the system's limit on threads, those that started share the work
    }
  }
  work_ = &work;
  ++calls_;
  calls_.notify_all();
  work();
  // A helper raises `busy_` before it reads `work_`. So it is either waited for below, or it reads
  // the null pointer.
  work_ = nullptr;
  while (busy_ > 0) {
    std::this_thread::yield();
  }
}

void ThreadPool::wait_for_work() {
  for (unsigned seen = calls_; !stopped_; seen = calls_) {
    ++busy_;
    if (const std::function<void()>* work = work_) {
      (*work)();
    }
    --busy_;
    const auto until = std::chrono::steady_clock::now() + kPatience;
    while (calls_ == seen && std::chrono::steady_clock::now() < until) {
      std::this_thread::yield();
    }
    calls_.wait(seen);
  }
}

}  // namespace widelimit
