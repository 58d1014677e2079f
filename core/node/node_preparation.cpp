// Programming and preparing devices before a container, and cleaning them up after it. A crash
// repeats the step that it interrupted.

#include <fmt/format.h>

#include <algorithm>

#include "core/node/node.hpp"

namespace berth::core {
namespace {

std::string verb_of(pb::DeviceWork::Action action) {
  return action == pb::DeviceWork::PROGRAM ? "programming" : "preparing";
}

}  // namespace

void Node::prepare(Container& container) {
  const auto& assignment = container.record.assignment();
  container.phase = Phase::preparing;
  const auto fpga = std::ranges::find(assignment.devices(), "fpga", &pb::DeviceShare::kind);
  const pb::Device* card =
      fpga == assignment.devices().end() ? nullptr : inventory_.find(fpga->id());
  if (container.launch.bitstream().empty() || card == nullptr) {
    prepare_devices(container);
    return;
  }
  set_note(container, "reading the bitstream " + container.launch.bitstream());
  step_.actions.emplace_back(ReadImage{id_of(assignment), assignment.user(),
                                       container.launch.bitstream(), container.launch.working_dir(),
                                       card->plugin()});
}

NodeStep Node::on_image_read(ContainerId id, Expected<Image> image) {
  const auto found = containers_.find(id);
  if (found == containers_.end() || found->second.phase != Phase::preparing) {
    if (image) step_.actions.emplace_back(DropImage{image->file});  // It was stopped meanwhile.
  } else if (image) {
    found->second.preparation.image = std::move(*image);
    prepare_devices(found->second);
  } else {
    found->second.preparation.error = image.error().message;
    continue_preparing(found->second);
  }
  return take_step();
}

void Node::prepare_devices(Container& container) {
  Preparation& preparation = container.preparation;
  const std::string& sha256 = preparation.image.sha256;
  const pb::User& user = container.record.assignment().user();
  bool images_changed = false;
  for (const auto& share : container.record.assignment().devices()) {
    const pb::Device* device = inventory_.find(share.id());
    if (device == nullptr) continue;
    std::deque<pb::DeviceWork::Action> actions;
    if (device->kind() == "fpga" && inventory_.pass_to(share.id(), user)) images_changed = true;
    if (device->kind() == "fpga" && inventory_.image_of(share.id()) != sha256) {
      // "Unknown" is stored first. So it is for a job that names no image, and may load its own.
      inventory_.set_image(share.id(), "", "");
      images_changed = true;
      if (!sha256.empty()) actions.push_back(pb::DeviceWork::PROGRAM);
    }
    if (device->needs_prepare()) actions.push_back(pb::DeviceWork::PREPARE);
    if (actions.empty()) continue;
    order_work(container, *device, actions.front());
    preparation.left[share.id()] = std::move(actions);
  }
  if (images_changed) store_inventory();
  continue_preparing(container);
}

/// Says what is under way or, once nothing is, starts or ends the container.
void Node::continue_preparing(Container& container) {
  if (const auto& left = container.preparation.left; !left.empty()) {
    std::vector<std::string> clauses;
    clauses.reserve(left.size());
    for (const auto& [device, actions] : left) {
      const bool programs = actions.front() == pb::DeviceWork::PROGRAM;
      clauses.push_back(fmt::format("{} {}{}", verb_of(actions.front()), device,
                                    programs ? " with " + container.launch.bitstream() : ""));
    }
    set_note(container, fmt::format("{}{}", container.preparation.stopped ? "it stops after " : "",
                                    fmt::join(clauses, ", ")));
    return;
  }
  Preparation done = std::exchange(container.preparation, {});
  if (!done.image.file.empty() && !faults_.needs_image(done.image.file))
    step_.actions.emplace_back(DropImage{done.image.file});
  if (done.stopped) {
    end_unstarted(container, pb::ContainerResult::STOPPED, "stopped before it started");
  } else if (!done.error.empty()) {
    log(fmt::format("container {}: {}", to_string(id_of(container.record.assignment())),
                    done.error),
        true);
    end_unstarted(
        container,
        done.device_at_fault ? pb::ContainerResult::REFUSED : pb::ContainerResult::START_FAILED,
        std::move(done.error), done.device_at_fault);
  } else {
    container.record.set_bitstream_sha256(done.image.sha256);
    if (!done.image.sha256.empty()) *put(step_.writes).mutable_container() = container.record;
    run(container);
  }
}

void Node::take_probed(const pb::DeviceWork& work) {
  const std::string& device = work.device().id();
  const std::string before = faults_.of_device(device);
  auto sequel = faults_.take_probed(work);
  if (sequel.work) step_.actions.emplace_back(WorkOnDevice{std::move(*sequel.work)});
  if (!sequel.spare_image.empty()) step_.actions.emplace_back(DropImage{sequel.spare_image});
  if (sequel.recovered) log(device + " is in service again");
  if (faults_.of_device(device) != before) refresh_status();
}

NodeStep Node::on_work_done(const pb::DeviceWork& work) {
  if (id_of(work.assignment()).job == kProbeJob) {
    take_probed(work);
    return take_step();
  }
  const auto found = containers_.find(id_of(work.assignment()));
  if (found == containers_.end()) return {};
  if (found->second.phase == Phase::preparing) take_prepared(found->second, work);
  if (found->second.phase == Phase::releasing && work.action() == pb::DeviceWork::RELEASE)
    take_released(found->second, work);
  return take_step();
}

void Node::take_prepared(Container& container, const pb::DeviceWork& work) {
  Preparation& preparation = container.preparation;
  const std::string& device = work.device().id();
  const auto left = preparation.left.find(device);
  if (left == preparation.left.end() || left->second.front() != work.action()) return;
  left->second.pop_front();
  if (!work.error().empty()) {
    pb::User owner;
    owner.set_uid(settings_.machine.only_uid());
    owner.set_name(settings_.machine.has_only_uid() ? settings_.machine.only_user() : "root");
    // aocl names cards by aliases that can shift, so it may have programmed another.
    if (work.action() == pb::DeviceWork::PROGRAM && work.device().plugin() == "intel-fpga") {
      for (const auto* other : inventory_.devices()) {
        if (other->plugin() == work.device().plugin()) inventory_.set_image(other->id(), "", "");
      }
      store_inventory();
    }
    if (faults_.blame_device(work, preparation.image.sha256, owner)) {
      preparation.device_at_fault = true;
      refresh_status();
    }
    if (preparation.error.empty())
      preparation.error =
          fmt::format("{} {} failed: {}", verb_of(work.action()), device, work.error());
  } else if (work.action() == pb::DeviceWork::PROGRAM) {
    log(fmt::format("{} holds {} ({})", device, container.launch.bitstream(),
                    preparation.image.sha256));
    inventory_.set_image(device, preparation.image.sha256, container.launch.bitstream());
    faults_.note_loaded(device, preparation.image.sha256);
    store_inventory();
  }
  if (left->second.empty() || preparation.stopped || !preparation.error.empty()) {
    preparation.left.erase(left);
  } else {
    order_work(container, work.device(), left->second.front());
  }
  continue_preparing(container);
}

void Node::note_releases(pb::ContainerRecord& record) const {
  for (const auto& share : record.assignment().devices()) {
    const pb::Device* device = inventory_.find(share.id());
    if (device != nullptr && device->needs_release() &&
        std::ranges::count(record.unreleased(), share.id()) == 0) {
      record.add_unreleased(share.id());
    }
  }
}

/// It waits for the plugins' first answers, since a device may have another address by now.
void Node::release_devices(Container& container) {
  capacity_.hold(container.record.assignment());
  if (inventory_.discovering()) return;
  auto& unreleased = *container.record.mutable_unreleased();
  const auto has_no_command = [&](const std::string& id) {
    const pb::Device* device = inventory_.find(id);
    return device == nullptr || !device->needs_release() ||
           std::ranges::count(settings_.plugins, device->plugin()) == 0;
  };
  unreleased.erase(std::ranges::remove_if(unreleased, has_no_command).begin(), unreleased.end());
  for (const auto& id : unreleased)
    order_work(container, *inventory_.find(id), pb::DeviceWork::RELEASE);
  if (unreleased.empty()) {
    finish(container);
  } else {
    set_note(container, fmt::format("it has ended; releasing {}", fmt::join(unreleased, ", ")));
  }
}

void Node::take_released(Container& container, const pb::DeviceWork& work) {
  const std::string& device = work.device().id();
  auto& unreleased = *container.record.mutable_unreleased();
  const auto found = std::ranges::find(unreleased, device);
  if (found == unreleased.end()) return;
  unreleased.erase(found);
  *put(step_.writes).mutable_container() = container.record;
  if (!work.error().empty()) {
    const auto fault = fmt::format("releasing it after container {} failed: {}",
                                   to_string(id_of(work.assignment())), work.error());
    log(fmt::format("{}: {}", device, fault), true);
    inventory_.set_lasting_fault(device, fault);
    store_inventory();
  }
  if (unreleased.empty()) finish(container);
}

void Node::order_work(const Container& container, const pb::Device& device,
                      pb::DeviceWork::Action action) {
  pb::DeviceWork work;
  work.set_action(action);
  *work.mutable_device() = device;
  *work.mutable_assignment() = container.record.assignment();
  work.set_image_file(container.preparation.image.file);
  step_.actions.emplace_back(WorkOnDevice{std::move(work)});
}

void Node::set_note(Container& container, std::string note) {
  container.note = std::move(note);
  report(container);
}

}  // namespace berth::core
