#include "core/node/container_table.hpp"

#include <fmt/format.h>

namespace berth::core {

std::string about(ContainerId id, const std::string& text) {
  return fmt::format("container {}: {}", to_string(id), text);
}

pb::ContainerReport report_of(const Container& container) {
  pb::ContainerReport report;
  *report.mutable_assignment() = container.record.assignment();
  if (container.process) *report.mutable_process() = *container.process;
  // The scheduler frees the devices when it gets the result, so that waits for the clean-up.
  if (container.is<phase::Ended>()) *report.mutable_result() = container.record.result();
  report.set_note(container.note);
  report.set_image_digest(container.image_digest);
  report.set_bitstream_sha256(container.record.bitstream_sha256());
  *report.mutable_released() = container.record.released();
  report.set_awaiting_launch(container.is<phase::AwaitingLaunch>() ||
                             container.is<phase::AwaitingDevices>());
  return report;
}

Container* ContainerTable::find(ContainerId id) {
  const auto found = containers_.find(id);
  return found == containers_.end() ? nullptr : &found->second;
}

Container* ContainerTable::find_live(ContainerId id) {
  Container* container = find(id);
  return container != nullptr && container->is<phase::Live>() ? container : nullptr;
}

Container& ContainerTable::add(pb::ContainerRecord record) {
  Container& container = containers_[id_of(record.assignment())];
  container.record = std::move(record);
  return container;
}

void ContainerTable::erase(ContainerId id) {
  containers_.erase(id);
  const auto sibling = containers_.lower_bound({.job = id.job});
  if (sibling == containers_.end() || sibling->first.job != id.job) files_.erase(id.job);
}

void ContainerTable::keep_files(const pb::Launch& launch) {
  if (launch.files().empty()) return;
  files_[id_of(launch.assignment()).job] = std::make_shared<StagedFiles>(launch.files());
}

std::shared_ptr<const StagedFiles> ContainerTable::files_of(JobId job) const {
  const auto found = files_.find(job);
  return found == files_.end() ? nullptr : found->second;
}

}  // namespace berth::core
