// What this process holds, as the system counts it.
#pragma once

#include <cstdint>

namespace support {

int64_t open_descriptors();
int64_t resident_bytes();

// The most that were resident since the last call of the second.
int64_t peak_resident_bytes();
void forget_peak();

}  // namespace support
