// Rounds through shared memory. Ranks read each other's slots in place, and counters beside them say when they may.
#pragma once

#include <memory>
#include <optional>

#include "comm/patience.h"
#include "comm/shm/beacon.h"
#include "comm/shm/segment.h"

namespace qfuse::comm {

// Ranks that may be separate processes have a beacon.
std::unique_ptr<Transport> shm_transport(std::shared_ptr<Segment> segment, int rank, const Patience& patience,
                                         std::optional<Beacon> beacon = std::nullopt);

}  // namespace qfuse::comm
