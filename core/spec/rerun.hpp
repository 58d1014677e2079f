#pragma once

#include "base/failure.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/surroundings.hpp"

namespace berth::core {

/// Makes a stored job into one that runs again now, by itself.
inline Expected<> prepare_rerun(pb::JobSpec& spec) {
  if (spec.has_pool()) return fail("a pool gets its tasks from a program, and cannot be rerun");
  if (spec.has_console()) {
    return fail(
        "the job takes standard input, which Berth does not keep, so it cannot be rerun; run the "
        "command again with its input");
  }
  spec.set_name(usable_name(spec.name()));
  spec.clear_after_ok();
  spec.clear_after_any();
  spec.clear_hold();
  // What ran on the node itself does so again, whatever the default image is by now.
  for (auto& group : *spec.mutable_groups()) {
    if (group.image().empty()) group.set_image(kNoImage);
  }
  return {};
}

}  // namespace berth::core
