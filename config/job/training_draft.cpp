#include "config/job/training_draft.hpp"

#include "base/text.hpp"
#include "config/job/tensorboard_secret.hpp"
#include "core/spec/stages.hpp"
#include "core/spec/tensorboard.hpp"
#include "core/spec/training.hpp"

namespace berth::config {

Expected<std::uint32_t> parse_replicas(std::string_view text) {
  return parse_count(text, core::kMaxGangSize).map([](std::uint64_t count) {
    return static_cast<std::uint32_t>(count);
  });
}

Expected<> TrainingDraft::set(std::string_view key, std::string_view text) {
  if (key == "input_path") settings.set_input_path(std::string(text));
  if (key == "checkpoint_path") settings.set_checkpoint_path(std::string(text));
  if (key == "saved_model_path") settings.set_saved_model_path(std::string(text));
  if (key == "framework") {
    const std::string name = to_lower(trim(text));
    if (auto known = name.empty() ? Expected<>() : core::check_framework(name); !known)
      return known;
    settings.set_framework(name);
  }
  if (key != "quicklink") return {};
  const auto equals = text.find('=');
  if (equals == text.npos || !is_plain_name(text.substr(0, equals))) {
    return fail("'{}' is not LABEL=URL, as in Notebook=http://chief-0:8888", printable(text));
  }
  auto& link = *settings.add_links();
  link.set_key(std::string(text.substr(0, equals)));
  link.set_value(std::string(text.substr(equals + 1)));
  return core::split_link(link.value()).map([](const core::LinkParts&) {});
}

Expected<> TrainingDraft::add_to(pb::JobSpec& spec, const pb::GroupSpec& worker,
                                 const SurroundingsDraft& shared) const {
  pb::Training& training = *spec.mutable_training() = settings;
  if (training.framework().empty()) training.set_framework(core::kTensorFlow);
  const std::uint32_t worker_count = workers.value_or(1);
  const std::uint32_t server_count = servers.value_or(server ? 1 : 0);
  if (worker.count() != 0 || worker.max_running() != 0)
    return fail("a training job has a number of workers, not an array");
  if (auto fits = core::check_framework(training.framework(), server || server_count > 0); !fits)
    return fits;
  if (server_count > 0 && worker_count < 2)
    return fail("parameter servers need at least 2 workers, the first of which is the chief");
  if (worker_count == 0 && !tensorboard)
    return fail("the job has no workers; give the worker role 'replicas', or --num_workers");

  spec.set_gang(true);
  const auto add = [&](pb::GroupSpec group, const char* role, std::uint32_t count,
                       pb::GroupSpec::Duty duty) {
    group.set_name(role);
    group.set_count(count);
    group.set_duty(duty);
    group.set_listens(true);
    group.set_together(worker.together());
    group.set_apart(worker.apart());
    if (count > 0) *spec.add_groups() = std::move(group);
  };
  add(worker, core::kChief, std::min(worker_count, 1U), pb::GroupSpec::MAIN);
  // With parameter servers, workers serve the chief until they are stopped.
  add(worker, core::kWorker, std::max(worker_count, 1U) - 1,
      server_count > 0 ? pb::GroupSpec::SERVER : pb::GroupSpec::MAIN);
  pb::GroupSpec helper = server.value_or(GroupDraft()).finish(shared);
  if (helper.command().empty()) *helper.mutable_command() = worker.command();
  add(helper, core::kParameterServer, server_count, pb::GroupSpec::SERVER);
  if (!tensorboard) return {};
  helper = tensorboard->finish(shared);
  if (helper.command().empty()) {
    // Alone, it shows all the runs that were started in this folder.
    const char* runs = worker_count == 0 && settings.checkpoint_path().empty()
                           ? "checkpoints"
                           : "%checkpoint_path%";
    const auto command = script_command(core::tensorboard_script(runs));
    helper.mutable_command()->Assign(command.begin(), command.end());
  }
  add(helper, core::kTensorBoard, 1,
      worker_count == 0 ? pb::GroupSpec::MAIN : pb::GroupSpec::OBSERVER);
  renew_tensorboard_secret(spec);
  return {};
}

}  // namespace berth::config
