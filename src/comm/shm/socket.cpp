#include "comm/shm/socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "core/error.h"

namespace qfuse::comm {
namespace {

constexpr int kFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

template <typename Call>
int call_with_address(const Call& call, int socket, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return call(socket, reinterpret_cast<const sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + 1 + length);
}

// A message with room for one descriptor.
struct Envelope {
  Envelope(std::byte* bytes, size_t size) : payload{bytes, size} {
    header.msg_iov = &payload;
    header.msg_iovlen = 1;
  }

  cmsghdr* add_room() {
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));  // Without the padding, which would let a second one in.
    return CMSG_FIRSTHDR(&header);
  }

  iovec payload;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

Socket::Socket(SocketKind kind)
    : descriptor_(
          [=] { return socket(AF_UNIX, (kind == SocketKind::datagram ? SOCK_DGRAM : SOCK_SEQPACKET) | kFlags, 0); }) {
  if (!descriptor_) fail_with_errno("make a Unix socket");
}

bool Socket::bind(const std::string& name) const {
  if (call_with_address(::bind, number(), name) == 0) return true;
  if (errno != EADDRINUSE) fail_with_errno("name a Unix socket");
  return false;
}

bool Socket::connect(const std::string& name) const {
  if (call_with_address(::connect, number(), name) == 0) return true;
  if (errno != ECONNREFUSED && errno != ENOENT && errno != EAGAIN) fail_with_errno("connect a Unix socket");
  return false;
}

void Socket::listen() const {
  if (::listen(number(), SOMAXCONN) != 0) fail_with_errno("listen on a Unix socket");
}

Socket Socket::accept() const {
  Socket accepted;
  accepted.descriptor_ = Descriptor([&] { return accept4(number(), nullptr, nullptr, kFlags); });
  if (!accepted && errno != EAGAIN && errno != ECONNABORTED) fail_with_errno("accept a rank's connection");
  return accepted;
}

bool Socket::peer_is_same_user() const {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

void Socket::send(std::span<const std::byte> message, const Descriptor* attached) const {
  Envelope envelope(const_cast<std::byte*>(message.data()), message.size());
  if (attached != nullptr) {
    cmsghdr* const rights = envelope.add_room();
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    const int sent = attached->number();
    std::memcpy(CMSG_DATA(rights), &sent, sizeof sent);
  }
  sendmsg(number(), &envelope.header, MSG_NOSIGNAL);
}

size_t Socket::receive(std::span<std::byte> message, Descriptor* attached) const {
  Envelope envelope(message.data(), message.size());
  if (attached != nullptr) envelope.add_room();
  ssize_t length = 0;
  Descriptor received([&] {
    const auto read = [&] { return recvmsg(number(), &envelope.header, MSG_CMSG_CLOEXEC | MSG_TRUNC); };
    length = read();
    // A peer that closed with unread messages shows as a reset, once, ahead of what it had sent.
    if (length < 0 && errno == ECONNRESET) length = read();
    const cmsghdr* const rights = length >= 0 ? CMSG_FIRSTHDR(&envelope.header) : nullptr;
    int descriptor = -1;
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS)
      std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    return descriptor;
  });
  if (attached != nullptr) *attached = std::move(received);
  return length > 0 ? length : 0;
}

}  // namespace qfuse::comm
