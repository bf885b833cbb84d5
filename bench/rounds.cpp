#include "rounds.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <span>
#include <thread>

#include "qfuse/info.h"

namespace bench {
namespace {

using namespace std::chrono_literals;
using Times = std::vector<double>;

constexpr double kSecondsPerTurn = 0.05;

double median(Times values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Times ratios(Times numerators, const Times& denominators) {
  for (size_t round = 0; round < numerators.size(); ++round) numerators[round] /= denominators[round];
  return numerators;
}

}  // namespace

double Rounds::seconds_per_call(const Work& work, int64_t calls) const {
  std::this_thread::sleep_for(25ms);  // OpenMP's threads spin for a while after their work, on our cores.
  agree(0);
  work(calls / 4 + 1);
  const auto start = std::chrono::steady_clock::now();
  work(calls);
  return agree(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
               static_cast<double>(calls));
}

void Rounds::run(const std::string& name, const Comparison& comparison) const {
  std::vector<Work> contenders = comparison.yardsticks;
  for (const Subject& subject : comparison.subjects) contenders.push_back(subject.work);
  if (comparison.ceiling) contenders.push_back(comparison.ceiling);

  std::vector<int64_t> calls;
  calls.reserve(contenders.size());
  for (const Work& work : contenders)
    calls.push_back(static_cast<int64_t>(kSecondsPerTurn / seconds_per_call(work, 2)) + 1);
  std::vector<Times> times(contenders.size());
  for (int round = 0; round < count_; ++round) {
    for (size_t turn = 0; turn < contenders.size(); ++turn) {
      const size_t index = (turn + round) % contenders.size();
      times[index].push_back(seconds_per_call(contenders[index], calls[index]));
    }
  }

  const auto candidates = std::span(times).first(comparison.yardsticks.size());
  Times yardstick =
      comparison.slowest_counts ? std::ranges::max(candidates, {}, median) : std::ranges::min(candidates, {}, median);
  for (double& seconds : yardstick) seconds *= comparison.yardstick_factor;
  for (size_t index = 0; prints && index < comparison.subjects.size(); ++index) {
    const Subject& subject = comparison.subjects[index];
    const Times& own = times[candidates.size() + index];
    nlohmann::json row{{"case", name},
                       {"variant", subject.name},
                       {"kernels", qfuse::instruction_set()},
                       {"seconds", median(own)},
                       {"yardstick", comparison.yardstick_name},
                       {"yardstick_seconds", median(yardstick)},
                       {"ratio", median(ratios(yardstick, own))},
                       {"ratios", ratios(yardstick, own)}};
    if (subject.target) row["target"] = *subject.target;
    if (comparison.yardstick_is_ceiling) row["share_of_ceiling"] = row["ratio"];
    if (comparison.ceiling) row["share_of_ceiling"] = median(ratios(times.back(), own));
    std::cout << row << std::endl;
  }
}

}  // namespace bench
