// Stands in for the library's header of this name; see tiles.h in this folder.
#pragma once

#include "../../../tiles.h"

namespace qfuse::cpu::QFUSE_TARGET {

inline void ldtilecfg(const void* configuration) { x86_model::tile_unit.configure(configuration); }
inline void tilerelease() { x86_model::tile_unit.release(); }

template <int kTile>
void tilezero() {
  x86_model::tile_unit.zero(kTile);
}

template <int kTile>
void tileloadd(const void* start, int64_t stride) {
  x86_model::tile_unit.load(kTile, start, stride);
}

template <int kTile>
void tilestored(void* start, int64_t stride) {
  x86_model::tile_unit.store(kTile, start, stride);
}

template <int kSums, int kLeft, int kRight>
void tdpbsud() {
  x86_model::tile_unit.multiply(kSums, kLeft, kRight);
}

}  // namespace qfuse::cpu::QFUSE_TARGET
