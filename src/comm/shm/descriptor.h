// An owned file descriptor that a forked child does not keep: a socket left open there would hide its parent's death.
#pragma once

#include <string_view>
#include <utility>

#include "core/forks.h"
#include "core/function_ref.h"

namespace qfuse::comm {

class Descriptor {
 public:
  Descriptor() = default;
  // `open` returns a descriptor, or -1 for none. It must not block, since forks wait for it. errno is kept.
  explicit Descriptor(FunctionRef<int()> open);
  Descriptor(Descriptor&& other) noexcept : process_(other.process_), number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(process_, other.process_);
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  [[nodiscard]] int number() const { return number_; }

 private:
  ProcessMark process_;
  int number_ = -1;
};

}  // namespace qfuse::comm
