#include "cann/aclnn/parameters.h"

#include <numeric>

#include "cann/data_types.h"
#include "cann/status.h"
#include "core/overlap.h"
#include "devices/devices.h"

namespace qfuse::cann {
namespace {

// An NZ tensor's memory is that of its storage shape.
bool is_tiled(const Layout& layout) { return layout.format == ACL_FORMAT_FRACTAL_NZ; }

DataType accepted_type(const Layout& layout) {
  return data_type_of(layout.type).value();  // NOLINT(bugprone-unchecked-optional-access): the rules have checked it
}

View memory_of(const Tensor& tensor) {
  const Layout& layout = *tensor.layout;
  const DataType type = accepted_type(layout);
  std::byte* const first = static_cast<std::byte*>(tensor.address->load()) + bytes_of(type, layout.offset);
  if (is_tiled(layout)) return {first, type, Dims(layout.storage_shape)};
  return {first, type, Dims(layout.shape), Dims(layout.strides)};
}

// The addresses from a tensor's first byte to its last. They tell most tensors apart, and cost far less than views.
struct Extent {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  [[nodiscard]] bool meets(Extent other) const { return begin < other.end && other.begin < end; }
};

Extent extent_of(const Parameter& parameter) {
  if (!parameter || parameter.role.access == Access::unused) return {};
  const Layout& layout = *parameter.layout;
  if (std::ranges::count(layout.shape, 0) > 0) return {};
  int64_t span = 1;
  if (is_tiled(layout)) {
    span = product_of(Dims(layout.storage_shape));
  } else {
    for (size_t axis = 0; axis < layout.shape.size(); ++axis) span += (layout.shape[axis] - 1) * layout.strides[axis];
  }
  const DataType type = accepted_type(layout);
  const uintptr_t begin = reinterpret_cast<uintptr_t>(parameter.address->load()) + bytes_of(type, layout.offset);
  return {begin, begin + bytes_of(type, span)};
}

// A view as runs of memory that can be copied whole, gaps and all. A gap as long as a page ends a run, since it might
// not be mapped. In the copy the runs follow each other, so a tensor without such gaps keeps its strides.
struct CopiedRuns {
  explicit CopiedRuns(const View& view) : copy_strides(view.strides) {
    constexpr int64_t kPageBytes = 4 * kKiB;
    std::vector<int> axes(view.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::sort(axes, {}, [&](int axis) { return view.strides[axis]; });
    for (const int axis : axes) {
      const int64_t size = view.shape[axis];
      const int64_t stride = view.strides[axis];
      if (size == 1) continue;
      if (counts.size() == 0 && (stride <= length || bytes_of(view.type, stride - length) < kPageBytes)) {
        length += (size - 1) * stride;
      } else {
        copy_strides[axis] = length * product_of(counts);
        counts.push_back(size);
        steps.push_back(stride);
      }
    }
  }

  [[nodiscard]] int64_t start_of(int64_t run) const {
    int64_t start = 0;
    for (int axis = 0; axis < counts.size(); run /= counts[axis++]) start += run % counts[axis] * steps[axis];
    return start;
  }

  int64_t length = 1;  // in elements, as are the steps
  Dims counts;         // of the axes that lead from run to run, the fastest first
  Dims steps;
  Dims copy_strides;
};

}  // namespace

Declared as_output(const aclTensor* descriptor, std::string_view name, bool written) {
  return {not_null(descriptor, name), {written ? Access::written : Access::unused, name}, name};
}

std::vector<size_t> overwritten_inputs(Parameters parameters) {
  constexpr size_t kMostParameters = 32;
  std::array<Extent, kMostParameters> extents;
  for (size_t index = 0; index < parameters.size(); ++index) extents.at(index) = extent_of(parameters[index]);

  std::vector<size_t> inputs;
  for (size_t written = 0; written < parameters.size(); ++written) {
    const Parameter& output = parameters[written];
    if (output.role.access != Access::written) continue;
    for (size_t index = 0; index < parameters.size(); ++index) {
      if (index == written || !extents[index].meets(extents[written])) continue;
      const Parameter& other = parameters[index];
      const View a = memory_of(output);
      const View b = memory_of(other);
      if ((other.role.output_name == output.role.output_name && same_view(a, b)) || !overlap(a, b)) continue;
      require(other.role.access == Access::read, output.role.output_name, " overlaps ", other.role.output_name,
              ", but each output must have memory of its own");
      if (std::ranges::count(inputs, index) == 0) inputs.push_back(index);
    }
  }
  return inputs;
}

backend::Memory move_to_copy(backend::Engine& engine, Tensor& tensor) {
  const View view = memory_of(tensor);
  const CopiedRuns runs(view);
  const int64_t count = product_of(runs.counts);
  const int64_t run_bytes = bytes_of(view.type, runs.length);
  backend::Memory copy = devices::backend_for(engine.device().kind).allocate(engine.device().index, count * run_bytes);
  for (int64_t run = 0; run < count; ++run)
    engine.copy(copy.get() + run * run_bytes, bytes_at(view) + bytes_of(view.type, runs.start_of(run)), run_bytes);

  Layout layout = *tensor.layout;
  layout.offset = 0;
  if (!is_tiled(layout)) layout.strides.assign(runs.copy_strides.begin(), runs.copy_strides.end());
  tensor.layout = std::make_shared<Layout>(std::move(layout));
  tensor.address = std::make_shared<std::atomic<void*>>(copy.get());
  return copy;
}

}  // namespace qfuse::cann
