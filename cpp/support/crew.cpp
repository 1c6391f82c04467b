#include "support/crew.hpp"

#include <chrono>
#include <system_error>

namespace widelimit {
namespace {

constexpr std::chrono::microseconds kPatience{300};  // of a helper, before it goes to sleep
thread_local Crew* current = nullptr;

}  // namespace

void Crew::join_this_thread() { current = this; }

Crew* Crew::of_this_thread() { return current; }

void Crew::dismiss() {
  if (current == this) {
    current = nullptr;
  }
  dismissed_ = true;
  ++calls_;
  calls_.notify_all();
  for (std::thread& helper : helpers_) {
    helper.join();
  }
  helpers_.clear();
}

void Crew::share(const std::function<void()>& work) {
  for (; wanted_ > 0; --wanted_) {
    try {
      helpers_.emplace_back([this] { stand_by(); });
    } catch (const std::system_error&) {
      wanted_ = 1;  // at the system's limit on threads, those that started share the work
    }
  }
  work_ = &work;
  ++calls_;
  calls_.notify_all();
  work();
  // A helper counts itself busy before it looks, so it is waited for or finds nothing.
  work_ = nullptr;
  while (busy_ > 0) {
    std::this_thread::yield();
  }
}

void Crew::stand_by() {
  for (unsigned seen = calls_; !dismissed_; seen = calls_) {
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
