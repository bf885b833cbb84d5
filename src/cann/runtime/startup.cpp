// Starting and ending the runtime, and what it says of itself.
#include "aclnn/aclnn_base.h"
#include "cann/chip_profiles.h"
#include "cann/handles.h"
#include "cann/status.h"
#include "devices/devices.h"

using namespace qfuse;
using namespace qfuse::cann;

namespace {

struct Lifetime {
  enum class Stage { fresh, initialised, finalised };
  std::mutex mutex;
  Stage stage = Stage::fresh;
};

}  // namespace

aclError aclInit(const char* /*configPath*/) {
  return acl_call(__func__, [] {
    auto& lifetime = process_wide<Lifetime>();
    const std::lock_guard lock(lifetime.mutex);
    if (lifetime.stage == Lifetime::Stage::initialised) {
      throw RuntimeError(ACL_ERROR_REPEAT_INITIALIZE, "the runtime is initialised already");
    }
    const Settings chosen = read_settings();
    devices::prepare(chosen);
    adopt_settings(chosen);
    lifetime.stage = Lifetime::Stage::initialised;
  });
}

aclError aclFinalize() {
  return acl_call(__func__, [] {
    auto& lifetime = process_wide<Lifetime>();
    const std::lock_guard lock(lifetime.mutex);
    if (lifetime.stage == Lifetime::Stage::finalised) {
      throw RuntimeError(ACL_ERROR_REPEAT_FINALIZE, "the runtime is finalised already");
    }
    lifetime.stage = Lifetime::Stage::finalised;
  });
}

aclnnStatus aclnnInit(const char* /*configPath*/) { return ACLNN_SUCCESS; }

aclnnStatus aclnnFinalize() { return ACLNN_SUCCESS; }

const char* aclrtGetSocName() {
  const char* name = nullptr;
  acl_call(__func__, [&] { name = chip_profile().name; });
  return name;
}

aclError aclrtGetRunMode(aclrtRunMode* runMode) {
  return acl_call(__func__, [&] { *not_null(runMode, "runMode") = ACL_HOST; });
}
