#include "core/scheduler/api/privacy.hpp"

#include <algorithm>
#include <array>
#include <sstream>
#include <string_view>
#include <unordered_set>

#include "core/model/device_choice.hpp"

namespace berth::core {
namespace {

using google::protobuf::FieldDescriptor;

/// Each is a message's name, and then its public fields. The only free text in them is what names a
/// job, its parts or its resources.
constexpr std::array<std::string_view, 23> kPublic{
    "JobView user spec submitted_at status tasks outline_only executors",
    "User uid gid name",
    "JobSpec name groups retries time_limit_ms grace_ms queue priority gang executors after_ok "
    "after_any hold training pool",
    "GroupSpec name first_index count resources after barrier max_running executors together apart "
    "amounts_final duty",
    "ExecutorSpec count resources together apart",
    "Resources cpu memory_bytes devices counted constraint",
    "DeviceRequest kind amount model memory_bytes spread",
    "Count name text amount cluster_wide",
    "Training framework",
    "JobStatus id state groups running succeeded failed cancelled lost exit_code outcome_from stop "
    "started_at ended_at held tasks_missing hold waits_for executors_made excused events closed "
    "attempts_cut never expected_at wait_kind",
    "GroupProgress opened adopted ended unsuccessful restarts running",
    "StopOrder serial signal grace_ms",
    "Hold by by_owner",
    "Task job group index state attempts excused awaits_gang",
    "Attempt node assignment assigned_at process result",
    "Assignment container user cpu memory_bytes devices executor counted peers",
    "ContainerRef job group index attempt",
    "DeviceShare id kind share",
    "ContainerProcess pid started_at",
    "ContainerResult outcome exit_code ended_at node_at_fault given_up",
    "Executor slot assigned_at evicted",
    "Slot node assignment",
    "JobEvent sequence at kind container node state exit_code"};

bool is_public(const FieldDescriptor* field) {
  static const auto fields = [] {
    std::unordered_set<const FieldDescriptor*> found;
    for (const std::string_view line : kPublic) {
      std::istringstream words{std::string(line)};
      std::string name;
      words >> name;
      const auto* message =
          pb::JobView::descriptor()->file()->pool()->FindMessageTypeByName("berth.pb." + name);
      while (message != nullptr && words >> name) found.insert(message->FindFieldByName(name));
    }
    return found;
  }();
  return fields.contains(field);
}

/// An id in the node's library is the operator's, and a path is a job's.
void drop_bitstream_paths(google::protobuf::RepeatedPtrField<pb::Attribute>& attributes) {
  const auto is_path = [](const pb::Attribute& attribute) {
    return attribute.key().ends_with(kBitstreamNameAttribute) && attribute.value().starts_with('/');
  };
  attributes.erase(std::ranges::remove_if(attributes, is_path).begin(), attributes.end());
}

}  // namespace

void keep_public(google::protobuf::Message& message) {
  const auto& reflection = *message.GetReflection();
  if (!reflection.GetUnknownFields(message).empty())
    reflection.MutableUnknownFields(&message)->Clear();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (!is_public(field)) {
      reflection.ClearField(&message, field);
    } else if (field->message_type() != nullptr && !field->is_repeated()) {
      keep_public(*reflection.MutableMessage(&message, field));
    } else if (field->message_type() != nullptr) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i)
        keep_public(*reflection.MutableRepeatedMessage(&message, field, i));
    }
  }
}

void hide_from(const Caller& caller, pb::NodeView& node) {
  if (caller.admin) return;
  std::unordered_set<std::string_view> own_devices;
  for (auto* assignments : {node.mutable_assignments(), node.mutable_executors()}) {
    for (pb::Assignment& assignment : *assignments) {
      if (!may_control(caller, assignment.user())) {
        keep_public(assignment);
      } else if (assignments == node.mutable_assignments()) {
        for (const auto& device : assignment.devices()) own_devices.insert(device.id());
      }
    }
  }
  drop_bitstream_paths(*node.mutable_status()->mutable_attributes());
  for (pb::Device& device : *node.mutable_status()->mutable_devices()) {
    if (!own_devices.contains(device.id())) drop_bitstream_paths(*device.mutable_attributes());
  }
}

}  // namespace berth::core
