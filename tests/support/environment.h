// Sets a variable of the environment, and the library's settings with it, for as long as the object lives.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "core/settings.h"

namespace support {

class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    setenv(name, value, 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

class Setting {
 public:
  Setting(const char* name, const char* value) : variable_(name, value) { adopt_settings(qfuse::read_settings()); }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { adopt_settings(before_); }

 private:
  qfuse::Settings before_ = qfuse::settings();
  Variable variable_;
};

}  // namespace support
