#include "training/activation_map.hpp"

#include "support/instruction_set.hpp"
#include "support/parallel.hpp"

namespace widelimit {

template <class T>
void activate_in_place(Formula formula, double parameter, std::span<T> values, std::span<T> slopes,
                       int threads) {
  const Index grain = ThreadPool::current() == nullptr ? 500'000 : 32'768;
  parallel_for(length(values), grain, threads, [&](Index begin, Index end) {
    with_formula(formula, [&](auto tag) {
      vectorised([&]() WL_LAMBDA {
        T* const value = values.data();
        T* const slope = slopes.data();
        const auto setting = static_cast<T>(parameter);
        WL_INDEPENDENT
        for (Index i = begin; i < end; ++i) {
          const Activated<T> result = activate<decltype(tag)::value>(value[i], setting);
          value[i] = result.value;
          slope[i] = result.slope;
        }
      });
    });
  });
}

template void activate_in_place(Formula, double, std::span<float>, std::span<float>, int);
template void activate_in_place(Formula, double, std::span<double>, std::span<double>, int);

void activate_points(Formula formula, double parameter, bool derivative,
                     std::span<const double> points, std::span<double> results) {
  std::array<double, 256> unwanted{};
  for (Index begin = 0; begin < length(points); begin += length(unwanted)) {
    const Index count = std::min(length(unwanted), length(points) - begin);
    const std::span<double> wanted = results.subspan(begin, count);
    const std::span<double> other = std::span(unwanted).first(count);
    const std::span<double> values = derivative ? other : wanted;
    std::copy_n(&points[begin], count, values.data());
    activate_in_place(formula, parameter, values, derivative ? wanted : other, 1);
  }
}

}  // namespace widelimit
