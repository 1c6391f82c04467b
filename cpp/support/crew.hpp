// Threads that stand by during one call from Python, for work too short to start a thread for.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace widelimit {

class Crew {
 public:
  explicit Crew(int helpers) : wanted_(helpers) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() { dismiss(); }

  // Between these two, `parallel_for` on the calling thread uses this crew.
  void join_this_thread();
  void dismiss();
  static Crew* of_this_thread();

  // Runs `work` here, and on every helper that wakes before it ends. It must not throw.
  void share(const std::function<void()>& work);

 private:
  void stand_by();

  int wanted_;
  std::vector<std::thread> helpers_;  // started when first needed
  std::atomic<const std::function<void()>*> work_{nullptr};
  std::atomic<unsigned> calls_{0};
  std::atomic<int> busy_{0};
  std::atomic<bool> dismissed_{false};
};

}  // namespace widelimit
