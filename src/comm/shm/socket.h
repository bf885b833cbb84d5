// Unix sockets with abstract names, which need no file and no port and vanish with their process. None of them blocks.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "comm/shm/descriptor.h"

namespace qfuse::comm {

enum class SocketKind { connected, datagram };

class Socket {
 public:
  Socket() = default;
  explicit Socket(SocketKind kind);

  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  [[nodiscard]] int number() const { return descriptor_.number(); }

  // False if the name is taken.
  [[nodiscard]] bool bind(const std::string& name) const;
  // False if nobody has the name, or its queue is full.
  [[nodiscard]] bool connect(const std::string& name) const;
  void listen() const;
  // An empty Socket if nobody waits.
  [[nodiscard]] Socket accept() const;
  [[nodiscard]] bool peer_is_same_user() const;

  // A message that cannot be delivered is dropped; the peer's end shows why.
  void send(std::span<const std::byte> message, const Descriptor* attached = nullptr) const;
  // For a socket that is ready. Returns the length of the message, which may not all fit, or 0 if the peer has gone.
  [[nodiscard]] size_t receive(std::span<std::byte> message, Descriptor* attached = nullptr) const;

 private:
  Descriptor descriptor_;
};

}  // namespace qfuse::comm
