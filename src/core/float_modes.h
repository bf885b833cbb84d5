// Every result is defined for the default floating-point modes, whatever the thread's owner has chosen.
#pragma once

#include <cfenv>

namespace qfuse {

// While it lives, this thread rounds to nearest, keeps subnormal numbers and traps on nothing.
class DefaultFloatModes {
 public:
  DefaultFloatModes() {
    fegetmode(&owners_);
    fesetmode(FE_DFL_MODE);
  }
  DefaultFloatModes(const DefaultFloatModes&) = delete;
  DefaultFloatModes& operator=(const DefaultFloatModes&) = delete;
  ~DefaultFloatModes() { fesetmode(&owners_); }

 private:
  femode_t owners_{};
};

}  // namespace qfuse
