// Times contenders in turn over several rounds, and prints a line of JSON for each subject. A machine's speed drifts
// by the minute, so only ratios taken within one round count.
#pragma once

#include <functional>
#include <optional>
#include <regex>
#include <string>
#include <vector>

namespace bench {

// Does its work `calls` times.
using Work = std::function<void(int64_t calls)>;

template <typename Call>
Work repeat(Call call) {
  return [call, turn = int64_t{0}](int64_t calls) mutable {
    while (calls-- > 0) call(turn++);
  };
}

struct Subject {
  std::string name;
  Work work;
  std::optional<double> target{};
};

struct Comparison {
  std::vector<Subject> subjects;
  std::string yardstick_name;
  std::vector<Work> yardsticks;  // the fastest counts
  bool slowest_counts = false;
  double yardstick_factor = 1;  // scales its times, where it does less work
  Work ceiling{};               // optional
  bool yardstick_is_ceiling = false;
};

// Against loops that do only a part of the subjects' work. run.py fails if a subject is much faster than all of them.
inline Comparison against_ceiling(std::vector<Subject> subjects, std::string name, std::vector<Work> loops) {
  return {.subjects = std::move(subjects),
          .yardstick_name = std::move(name),
          .yardsticks = std::move(loops),
          .yardstick_is_ceiling = true};
}

class Rounds {
 public:
  // The arguments are a pattern for the cases' names, and the number of rounds.
  Rounds(const char* filter, const char* count) : filter_(filter), count_(std::stoi(count)) {}

  // Setting a case up takes seconds, so ask first.
  [[nodiscard]] bool wants(const std::string& name) const { return std::regex_search(name, filter_); }
  void run(const std::string& name, const Comparison& comparison) const;
  [[nodiscard]] double seconds_per_call(const Work& work, int64_t calls) const;

  // Ranks replace these: with the largest of their values, and on all but one with silence.
  std::function<double(double)> agree = [](double value) { return value; };
  bool prints = true;

 private:
  std::regex filter_;
  int count_;
};

}  // namespace bench
