// How the ranks of one host come to share a segment. The first to arrive is the host: it holds the meeting place
// until all have come, and then hands each the memory. No process has a special part after that.
#pragma once

#include <memory>

#include "comm/patience.h"
#include "comm/shm/segment.h"

namespace qfuse::comm {

// The segment holds every rank's beacon.
std::shared_ptr<Segment> meet(std::string_view root, Membership member, uint64_t beacon, const Patience& patience);

}  // namespace qfuse::comm
