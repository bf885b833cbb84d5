#include "core/settings.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <span>

#include "core/error.h"

namespace qfuse {
namespace {

// Each table is indexed by its enumeration. An empty word cannot be chosen.
constexpr std::array<std::string_view, 5> kIsaWords{"", "portable", "avx2", "avx512", "neon"};
constexpr std::array<std::string_view, 6> kExtensionWords{"vnni", "vbmi", "bf16", "amx", "dotprod", "i8mm"};
constexpr std::array<std::string_view, 2> kPlacementWords{"off", "on"};
constexpr std::array<std::string_view, 3> kChipWords{"", "Ascend950", "Ascend910B"};
constexpr std::array<std::string_view, 2> kTransportWords{"shm", "mpi"};
constexpr std::array<std::string_view, 2> kBackendWords{"cpu", "cuda"};

// One lock-free word, so that a fork can never find it half written. No devices means not read yet.
constinit std::atomic<uint64_t> settings_in_force{0};

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

template <typename Choice>
void read_choice(const char* name, std::span<const std::string_view> words, Choice& choice) {
  const std::string_view given = variable(name);
  if (given.empty()) return;
  // Real chips' names go on, as in Ascend910B3 and Ascend950PR_9599.
  const auto found = std::ranges::find_if(words, [&](std::string_view word) {
    return std::is_same_v<Choice, Chip> && !word.empty() ? given.starts_with(word) : given == word;
  });
  if (found == words.end())
    refuse(name, " is ", Quoted{given}, ", but must be ", listed(words.subspan(words[0].empty())));
  choice = static_cast<Choice>(found - words.begin());
}

// As in "avx512", "avx512+vnni+vbmi" or "avx512+none".
IsaChoice read_isa() {
  const std::string_view given = variable("QFUSE_ISA");
  std::string_view rest = given;
  const auto take = [&](std::span<const std::string_view> words) {
    const std::string_view word = rest.substr(0, rest.find('+'));
    rest.remove_prefix(word.size());
    const auto found = std::ranges::find(words, word);
    if (word.empty() || found == words.end()) {
      refuse("QFUSE_ISA is ", Quoted{given}, ", but must be ", listed(std::span(kIsaWords).subspan(1)),
             ", which may be followed by +none, or by a + before each of ", listed(kExtensionWords));
    }
    return found - words.begin();
  };
  if (given.empty()) return {};
  IsaChoice choice{static_cast<Isa>(take(kIsaWords))};
  if (rest == "+none") return {choice.isa, 0};
  while (!rest.empty()) {
    rest.remove_prefix(1);
    choice.name(static_cast<Extension>(take(kExtensionWords)));
  }
  return choice;
}

template <typename Number>
std::optional<Number> parsed(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

int16_t read_count(const char* name, int most, int16_t otherwise) {
  const std::string_view given = variable(name);
  if (given.empty()) return otherwise;
  const int count = parsed<int>(given).value_or(0);
  require(count >= 1 && count <= most, name, " is ", Quoted{given}, ", but must be a whole number from 1 to ", most);
  return static_cast<int16_t>(count);
}

Seconds read_seconds(const char* name, bool zero_is_forever, Seconds otherwise) {
  const std::string_view given = variable(name);
  if (given.empty()) return otherwise;
  const double seconds = parsed<double>(given).value_or(-1);
  if (seconds == 0 && zero_is_forever) return Seconds(INFINITY);
  require(seconds > 0 && std::isfinite(seconds), name, " is ", Quoted{given},
          ", but must be a number of seconds above 0", zero_is_forever ? ", or 0 for no limit" : "");
  return Seconds(seconds);
}

}  // namespace

void append(std::string& text, Isa isa) { text += kIsaWords.at(static_cast<size_t>(isa)); }
void append(std::string& text, Extension extension) { text += kExtensionWords.at(static_cast<size_t>(extension)); }
void append(std::string& text, Chip chip) { text += kChipWords.at(static_cast<size_t>(chip)); }

Settings read_settings() {
  Settings result{read_isa()};
  read_choice("QFUSE_SOC", kChipWords, result.chip);
  read_choice("QFUSE_TRANSPORT", kTransportWords, result.transport);
  read_choice("QFUSE_BACKEND", kBackendWords, result.backend);
  result.devices = read_count("QFUSE_DEVICES", kMaxRanks, result.devices);
  result.threads = read_count("QFUSE_THREADS", kMaxThreads, result.threads);
  read_placement_is_on();  // So that a bad value is named now.
  return result;
}

bool read_placement_is_on() {
  bool on = true;
  read_choice("QFUSE_PLACEMENT", kPlacementWords, on);
  return on;
}

Settings settings() {
  if (settings_in_force == 0) adopt_settings(read_settings());
  return std::bit_cast<Settings>(settings_in_force.load());
}

void adopt_settings(Settings chosen) { settings_in_force = std::bit_cast<uint64_t>(chosen); }

Timeouts read_timeouts() {
  Timeouts result;
  result.exec = read_seconds("HCCL_EXEC_TIMEOUT", true, result.exec);
  result.connect = read_seconds("HCCL_CONNECT_TIMEOUT", false, result.connect);
  return result;
}

}  // namespace qfuse
