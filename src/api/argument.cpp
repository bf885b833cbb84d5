#include "api/argument.h"

#include "core/error.h"
#include "core/overlap.h"
#include "devices/devices.h"

namespace qfuse::api {
namespace {

// True if each axis steps over all that the axes with smaller strides span.
bool axes_nest(const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    int64_t inner_span = 1;
    for (int other = 0; other < view.rank(); ++other) {
      if (other != axis && view.strides[other] <= view.strides[axis])
        inner_span += (view.shape[other] - 1) * view.strides[other];
    }
    if (view.shape[axis] > 1 && view.strides[axis] < inner_span) return false;
  }
  return true;
}

bool starts_rows_on_bytes(const View& view) {
  if (view.rank() == 0 || view.shape.back() % 2 != 0 || view.strides.back() != 1) return false;
  for (int axis = 0; axis + 1 < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] % 2 != 0) return false;
  }
  return true;
}

}  // namespace

Argument::Argument(Device device, const View& view, std::string_view name, TypeSet allowed, std::string_view reason,
                   Use use)
    : NamedView(name) {
  check(device, view, allowed, reason, use);
}

Argument::Argument(Device device, const std::optional<View>& view, std::string_view name, TypeSet allowed,
                   std::string_view reason, Use use)
    : NamedView(name) {
  if (view) check(device, *view, allowed, reason, use);
}

void Argument::check(Device device, const View& view, TypeSet allowed, std::string_view reason, Use use) {
  if (!allowed.contains(view.type)) {
    refuse(name(), " has type ", view.type, ", but must have ", listed(allowed), reason);
  }
  require(view.device == device, name(), " is on ", view.device, ", but must be on the context's device, ", device);
  require(view.writable || use == Use::input, name(), " is read-only, but is an output");
  adopt(view, use == Use::output);
  if (elements() == 0) return;
  const CheckedSize extent = span();
  expect_data_for(extent);
  devices::backend_for(device.kind).expect_in_reach(view.data, name(), device.index);
  bytes_ = bytes_of(type(), extent.value());
  require(use == Use::input || axes_nest(view), name(), " has shape ", shape(), " and strides ", view.strides,
          ", but an output's dimensions may not overlap or interleave");
  require(bits_of(type()) >= 8 || starts_rows_on_bytes(view), name(), " has shape ", shape(), " and strides ",
          view.strides, ", but 4-bit codes need an even last size, a last stride of 1, and otherwise even strides");
}

void Argument::expect_apart_from(const Argument& other) const {
  if (bytes_ == 0 || other.bytes_ == 0) return;
  const auto own = reinterpret_cast<uintptr_t>(view().data);
  const auto theirs = reinterpret_cast<uintptr_t>(other.view().data);
  // Most tensors lie far apart, which this sees at the least cost.
  if (own - theirs >= static_cast<uintptr_t>(other.bytes_) && theirs - own >= static_cast<uintptr_t>(bytes_)) return;
  require(!overlap(view(), other.view()), name(), " overlaps ", other.name(), ", but must have memory of its own");
}

void Argument::expect_same_as_or_apart_from(const Argument& other) const {
  if (!same_view(view(), other.view())) expect_apart_from(other);
}

}  // namespace qfuse::api
