// Shows that a rank's process lives: a socket whose name the kernel drops when the process ends, however it ends.
// A stopped process keeps it. Unlike connections between all pairs, it takes the same two descriptors for any group.
#pragma once

#include <cstdint>

#include "comm/shm/socket.h"

namespace qfuse::comm {

class Beacon {
 public:
  Beacon();

  [[nodiscard]] uint64_t id() const { return id_; }
  [[nodiscard]] bool sees(uint64_t other) const;

 private:
  uint64_t id_;
  Socket own_{SocketKind::datagram};
  Socket probe_{SocketKind::datagram};
};

uint64_t random_word();

}  // namespace qfuse::comm
