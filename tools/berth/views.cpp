#include "tools/berth/views.hpp"

#include "native/sys/process.hpp"

namespace berth::tools {

views::Viewer this_host() {
  return {native::wall_clock_ms(), user_name};
}

std::string reason_of(const pb::JobStatus& status) {
  return views::reason_of(status, this_host());
}

std::string reason_of(const pb::JobView& job) {
  return views::reason_of(job, this_host());
}

Json job_summary_json(const pb::JobView& job) {
  return views::job_summary_json(job, this_host());
}

Json job_json(const pb::JobView& job) {
  return views::job_json(job, this_host());
}

Json devices_json(const pb::NodeList& nodes) {
  return views::devices_json(nodes, this_host());
}

std::string draft_text(const Json& draft) {
  // JSON values are YAML values too.
  std::string text;
  for (const auto& [key, value] : draft.items()) {
    if (key != "stages" && key != "roles") {
      text += fmt::format("{}: {}\n", key, views::to_text(value));
      continue;
    }
    text += key + ":\n";
    for (const auto& [name, part] : value.items())
      text += fmt::format("  {} {}\n", value.is_array() ? "-" : name + ':', views::to_text(part));
  }
  return text;
}

}  // namespace berth::tools
