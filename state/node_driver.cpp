#include "state/node_driver.hpp"

namespace berth::state {

void NodeDriver::on_message(core::ConnectionId connection, const pb::Envelope& envelope) {
  core::NodeStep step = prepare(node_.on_message(connection, envelope, host_.now()));
  if (envelope.has_result_stored()) {
    driver_.defer(std::move(step));
  } else {
    driver_.commit(std::move(step));
  }
}

void NodeDriver::on_started(core::ContainerId id, pb::ContainerProcess process) {
  driver_.defer(prepare(node_.on_started(id, std::move(process))));
}

void NodeDriver::on_disk(core::Disk disk) {
  if (!is_read_only_ || disk == core::Disk::unwritable) apply(node_.on_disk(disk));
}

void NodeDriver::apply(core::NodeStep step) {
  driver_.commit(prepare(std::move(step)));
}

core::NodeStep NodeDriver::prepare(core::NodeStep step) {
  if (is_read_only_) step.writes.clear();
  host_.on_step(step);
  return step;
}

}  // namespace berth::state
