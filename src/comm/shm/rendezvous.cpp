#include "comm/shm/rendezvous.h"

#include <poll.h>

#include <algorithm>
#include <optional>
#include <thread>
#include <vector>

#include "comm/shm/messages.h"
#include "comm/shm/root.h"
#include "comm/shm/socket.h"

namespace qfuse::comm {
namespace {

// What both parts know of one attempt to form a group.
struct Meeting {
  Hello own;
  const Patience& patience;
  Patience::Wait wait{patience};
  uint64_t here = uint64_t{1} << own.member.rank;
  uint64_t seen = here;

  [[nodiscard]] uint64_t everyone() const { return ~uint64_t{0} >> (kMaxRanks - own.member.size); }

  void check_deadline() {
    wait.pulse();
    if (!wait.is_over()) return;
    // A rank that came and gave up waiting is not the cause, unless there is no other.
    const uint64_t absent = everyone() & ~(seen == everyone() ? here : seen);
    std::vector<std::string> missing;
    for (int rank = 0; rank < own.member.size; ++rank) {
      if ((absent >> rank & 1) != 0) missing.push_back(cat("rank ", rank));
    }
    fail(ErrorCode::timeout, missing.empty() ? "the other ranks" : listed(missing, " and "),
         " did not join within HCCL_CONNECT_TIMEOUT, ", patience.timeout().count(), " s");
  }

  // Returns when a socket is ready, a signal arrives or the deadline nears.
  void wait_for(std::span<pollfd> sockets) {
    using Milliseconds = std::chrono::milliseconds;
    check_deadline();
    const Milliseconds left = std::chrono::ceil<Milliseconds>(wait.wake_time() - Clock::now());
    const auto span = static_cast<int>(std::clamp<int64_t>(left.count(), 0, 1000));
    if (poll(sockets.data(), sockets.size(), span) < 0 && errno != EINTR) fail_with_errno("wait for the other ranks");
  }
};

class Host {
 public:
  Host(Meeting& meeting, Socket listener) : meeting_(meeting), listener_(std::move(listener)) {}

  std::shared_ptr<Segment> run() {
    try {
      listener_.listen();
      while (meeting_.here != meeting_.everyone()) serve();
      return welcome();
    } catch (const Error& error) {
      while (admit()) continue;
      tell_all(Reply::Kind::failure, FailureRecord::of(error));
      throw;
    }
  }

 private:
  struct Guest {
    Socket socket;
    std::optional<Hello> hello;
  };

  void serve() {
    std::vector<pollfd> sockets;
    for (const Guest& guest : guests_) sockets.push_back({guest.socket.number(), POLLIN, 0});
    sockets.push_back({listener_.number(), POLLIN, 0});
    meeting_.wait_for(sockets);

    const uint64_t before = meeting_.here;
    for (size_t index = 0; index < guests_.size(); ++index) {
      if (sockets[index].revents != 0) hear(guests_[index]);
    }
    std::erase_if(guests_, [](const Guest& guest) { return !guest.socket; });
    if (meeting_.here != before) tell_all(Reply::Kind::roster);
    while (admit()) continue;
  }

  // False if nobody waits. Another user's process is sent away before it can say or learn anything.
  bool admit() {
    Socket socket = listener_ ? listener_.accept() : Socket();
    if (!socket) return false;
    if (socket.peer_is_same_user()) guests_.push_back({std::move(socket), std::nullopt});
    return true;
  }

  void hear(Guest& guest) {
    Hello hello{};
    if (guest.hello || guest.socket.receive(bytes_in(hello)) != sizeof hello) {
      if (guest.hello) meeting_.here &= ~(uint64_t{1} << guest.hello->member.rank);
      guest.socket = Socket();
      return;
    }
    const Membership own = meeting_.own.member;
    const auto [rank, size] = hello.member;
    require(hello.version == kVersion, "rank ", own.rank, " and rank ", rank, " run different versions of qfuse");
    require(size == own.size && rank >= 0 && rank < size, "the ranks disagree on the rank count: rank ", own.rank,
            " gave ", own.size, ", but rank ", rank, " gave ", size);
    require((meeting_.here >> rank & 1) == 0, "two callers claim rank ", rank, ", but each rank must join once");
    guest.hello = hello;
    meeting_.here |= uint64_t{1} << rank;
    meeting_.seen |= meeting_.here;
  }

  std::shared_ptr<Segment> welcome() {
    listener_ = Socket();  // First, so that a guest may use the root again at once.
    const int size = meeting_.own.member.size;
    const Descriptor file = Segment::make_file(size);
    auto segment = std::make_shared<Segment>(size, file);
    const auto enter = [&](const Hello& hello) { segment->state().ranks.at(hello.member.rank).beacon = hello.beacon; };
    enter(meeting_.own);
    std::erase_if(guests_, [](const Guest& guest) { return !guest.hello; });
    for (const Guest& guest : guests_) enter(*guest.hello);
    tell_all(Reply::Kind::welcome, {}, &file);
    return segment;
  }

  void tell_all(Reply::Kind kind, const FailureRecord& failure = {}, const Descriptor* file = nullptr) const {
    Reply reply{meeting_.here, kind, failure};
    for (const Guest& guest : guests_) guest.socket.send(bytes_in(reply).first(reply.length()), file);
  }

  Meeting& meeting_;
  Socket listener_;
  std::vector<Guest> guests_;
};

bool is_meaningful(const Reply& reply) {
  if (reply.kind != Reply::Kind::failure)
    return reply.kind == Reply::Kind::roster || reply.kind == Reply::Kind::welcome;
  const auto& [code, text] = reply.failure;
  return code >= ErrorCode::null_argument && code <= ErrorCode::ranks_disagree && text[0] != '\0';
}

// Null if the host went away, and another must take its place.
std::shared_ptr<Segment> visit(Meeting& meeting, const Socket& host) {
  require(host.peer_is_same_user(), "another user's process holds this root info, but all ranks must run as one user");
  host.send(bytes_in(meeting.own));
  while (true) {
    pollfd socket{host.number(), POLLIN, 0};
    meeting.wait_for({&socket, 1});
    if (socket.revents == 0) continue;
    Reply reply{};
    Descriptor file;
    const size_t length = host.receive(bytes_in(reply), &file);
    if (length == 0) return nullptr;
    if (length != reply.length() || !is_meaningful(reply))
      fail(ErrorCode::system, "the process that holds this root info is not a rank of this version of qfuse");
    if (reply.kind == Reply::Kind::failure) throw reply.failure.error();
    if (reply.kind == Reply::Kind::welcome) {
      if (!file)
        fail(ErrorCode::system, "could not receive the shared memory; the process may have too many open files");
      return std::make_shared<Segment>(meeting.own.member.size, file);
    }
    meeting.here = reply.arrived;
    meeting.seen |= reply.arrived;
  }
}

}  // namespace

std::shared_ptr<Segment> meet(std::string_view root, Membership member, uint64_t beacon, const Patience& patience) {
  const std::string place = meeting_place(root);
  Meeting meeting{{kVersion, beacon, member}, patience};
  while (true) {
    meeting.here = uint64_t{1} << member.rank;
    Socket socket(SocketKind::connected);
    if (socket.bind(place)) return Host(meeting, std::move(socket)).run();
    if (socket.connect(place)) {
      if (auto segment = visit(meeting, socket)) return segment;
    }
    meeting.check_deadline();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace qfuse::comm
