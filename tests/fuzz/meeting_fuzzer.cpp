// The root and the messages by which ranks meet. The rank under test runs on a thread, and this one plays the others,
// at a root made for this input alone.
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <future>

#include "comm/shm/messages.h"
#include "comm/shm/rendezvous.h"
#include "comm/shm/root.h"
#include "comm/shm/socket.h"
#include "fuzz/input.h"
#include "fuzz/verdicts.h"
#include "support/process.h"

namespace fuzz {
namespace {

using namespace qfuse::comm;
using qfuse::Error;
using qfuse::ErrorCode;

// One that nobody answers would show as a hang.
std::future<void> start_rank(const std::string& root, Membership member) {
  return std::async(std::launch::async, [=] {
    const auto segment = meet(root, member, 1, Patience(std::chrono::hours(1), {}));
    segment->slot(member.size - 1, Segment::kSlots - 1)[segment->slot_bytes() - 1] = std::byte{1};
  });
}

bool is_over(const std::future<void>& rank, int microseconds = 0) {
  return rank.wait_for(std::chrono::microseconds(microseconds)) == std::future_status::ready;
}

// Usually as it is, but else with a byte changed or with another length.
void send(Input& input, const Socket& socket, std::span<const std::byte> message, const Descriptor* file = nullptr) {
  std::vector<std::byte> bytes(message.begin(), message.end());
  const int64_t change = input.between(0, 7);
  if (change == 6)
    bytes[input.between(0, std::min<int64_t>(std::ssize(bytes), 32) - 1)] = std::byte(input.between(0, 255));
  if (change == 7) bytes.resize(input.between(0, 2 * std::ssize(bytes)));
  socket.send(bytes, file);
}

Descriptor any_file(Input& input, int ranks) {
  const int64_t form = input.between(0, 7);
  if (form < 5) return Segment::make_file(ranks);
  if (form == 5) return Segment::make_file(static_cast<int>(input.between(1, qfuse::kMaxRanks)));
  return Descriptor([&] { return form == 6 ? memfd_create("empty", 0) : socket(AF_UNIX, SOCK_DGRAM, 0); });
}

void play_guests(Input& input, const std::string& place, Membership host, const std::future<void>& rank) {
  std::vector<Socket> guests;
  const auto arrive = [&]() -> const Socket& {
    const Socket& socket = guests.emplace_back(SocketKind::connected);
    while (!socket.connect(place) && !is_over(rank, 50)) continue;
    return socket;
  };
  for (int step = 1; step < host.size + input.between(0, 2); ++step) {
    Hello hello{
        kVersion,
        2,
        {static_cast<int>(input.usually((host.rank + step) % host.size)), static_cast<int>(input.usually(host.size))}};
    const Socket& socket = arrive();
    const Descriptor stray = input.rarely() ? any_file(input, 1) : Descriptor();
    send(input, socket, bytes_in(hello), stray ? &stray : nullptr);
    if (input.rarely()) send(input, socket, bytes_in(hello));
    if (input.rarely()) guests.erase(guests.begin() + input.between(0, std::ssize(guests) - 1));
  }
  if (is_over(rank, 1000)) return;
  // Another version ends a meeting that still lacks a rank.
  Hello last{kVersion + 1, 2, host};
  arrive().send(bytes_in(last));
  rank.wait();
}

// A guest comes back for as long as hosts go away, and each visit ends with a welcome or a failure.
void play_hosts(Input& input, const Socket& listener, int ranks, const std::future<void>& rank) {
  while (!is_over(rank, 50)) {
    const Socket guest = listener.accept();
    if (!guest) continue;
    for (int64_t rosters = input.between(0, 3); rosters > 0; --rosters) {
      Reply roster{static_cast<uint64_t>(input.edge()), Reply::Kind::roster, {}};
      send(input, guest, bytes_in(roster).first(roster.length()));
    }
    Reply last{0, input.flag() ? Reply::Kind::failure : Reply::Kind::welcome,
               FailureRecord::of({ErrorCode::timeout, "rank " + input.ConsumeRandomLengthString(32)})};
    const Descriptor file = input.rarely() ? Descriptor() : any_file(input, ranks);
    send(input, guest, bytes_in(last).first(last.length()), file ? &file : nullptr);
  }
}

// Only the name is worked out, since a spoilt root is not this input's own.
void read_spoilt_root(Input& input, std::string root) {
  root.resize(input.between(0, std::ssize(root)));
  root += input.ConsumeRandomLengthString(32);
  try {
    expect(meeting_place(root).size() < sizeof(sockaddr_un::sun_path), "a socket's name holds the meeting place");
  } catch (const Error& error) {
    expect(error.code() == ErrorCode::invalid_argument, "a refusal blames the root", error.what());
  }
}

void hold_meeting(Input& input) {
  const std::string root = new_root();
  const int size = static_cast<int>(input.rarely() ? qfuse::kMaxRanks : input.between(1, 6));
  const Membership member{static_cast<int>(input.between(0, size - 1)), size};
  const std::string place = meeting_place(root);
  const Socket listener(SocketKind::connected);
  const bool plays_host = input.flag();
  if (plays_host) {
    expect(listener.bind(place), "a new root's place is free");
    listener.listen();
  }
  std::future<void> rank = start_rank(root, member);
  plays_host ? play_hosts(input, listener, size, rank) : play_guests(input, place, member, rank);
  try {
    rank.get();
    count(Verdict::ran);
  } catch (const Error& error) {
    expect(
        error.code() >= ErrorCode::null_argument && error.code() <= ErrorCode::ranks_disagree && *error.what() != '\0',
        "a failure has a known code and a message", error.what());
    count(Verdict::refused);
  }
  read_spoilt_root(input, root);
}

}  // namespace
}  // namespace fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const int64_t before = support::open_descriptors();
  fuzz::Input input(data, size);
  fuzz::hold_meeting(input);
  fuzz::expect(support::open_descriptors() == before, "no descriptor leaks");
  return 0;
}
