// Threads that wait for work during one call from Python, since a small product takes less time
// than starting a thread.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace widelimit {

class ThreadPool {
 public:
  explicit ThreadPool(int helpers) : wanted_(helpers) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { shut_down(); }

  // From `attach` until `shut_down`, `parallel_for` on the calling thread uses this pool.
  void attach();
  void shut_down();
  static ThreadPool* current();

  // Runs `work` here, and on every helper that wakes before it ends. It must not throw.
  void share(const std::function<void()>& work);

 private:
  void wait_for_work();

  int wanted_;                        // helpers that are still to be started
  std::vector<std::thread> helpers_;  // started when first needed
  std::atomic<const std::function<void()>*> work_{nullptr};
  std::atomic<unsigned> calls_{0};  // incremented to wake the helpers
  std::atomic<int> busy_{0};
  std::atomic<bool> stopped_{false};
};

}  // namespace widelimit
