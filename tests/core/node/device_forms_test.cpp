#include "core/node/device_forms.hpp"

#include <google/protobuf/text_format.h>

#include "core/model/telemetry.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using namespace core;

/// It sets every field that the three forms have under one name.
constexpr const char* kDescription = R"(
  id: "a" kind: "fpga" model: "U250" files { path: "/dev/a" } healthy: true reason: "r"
  stand_in: true visible_variable: "V" index: 0 minor_number: 0 memory_mib: 64 bus_id: "b"
  plugin: "xrt" withheld: "w" address: "acl0" attributes { key: "k" } numa_node: 0
  cpu_affinity: "0-3" parent: "p" divided: true single_only: true programmable: true
  needs_prepare: true whole_only: true memory_limit: MEMORY_LIMIT_DRIVER memory_limit_reason: "m"
  let_go: true )";

template <class Message>
Message from_text(const std::string& text) {
  Message message;
  if (!google::protobuf::TextFormat::ParseFromString(text, &message))
    throw std::runtime_error("cannot parse " + text);
  return message;
}

template <class Form>
Form described(const char* more) {
  return from_text<Form>(std::string(kDescription) + more);
}

/// Fails when a field is added to the message and not to this test.
void expect_every_field_set(const google::protobuf::Message& message) {
  std::vector<const google::protobuf::FieldDescriptor*> set;
  message.GetReflection()->ListFields(message, &set);
  EXPECT_EQ(std::ssize(set), message.GetDescriptor()->field_count());
}

TEST(DeviceForms, EveryFieldGetsFromThePluginToTheClient) {
  const auto found = described<pb::FoundDevice>(R"(
    excluded: true needs_clean_up: true fault: "f" fault_lasts: true holders { pid: 1 }
    holders_listed: true
    telemetry { utilization_percent: 0 memory_used_mib: 2 temperature_celsius: 3 power_watts: 4
                outsiders { pid: 5 } outsiders_from_driver: true })");
  const auto known = described<pb::KnownDevice>("excluded: true needs_clean_up: true");
  const auto shown = described<pb::Device>(R"(
    needs_release: true utilization_percent: 0 memory_used_mib: 2 temperature_celsius: 3
    power_watts: 4 holders { pid: 5 } holders_listed: true)");
  expect_every_field_set(found);
  expect_every_field_set(found.telemetry());
  expect_every_field_set(
      described<pb::KnownDevice>("excluded: true needs_clean_up: true gone: true"));
  expect_every_field_set(shown);

  EXPECT_EQ(known_device(found).DebugString(), known.DebugString());
  EXPECT_EQ(known_device(found_device(known)).DebugString(), known.DebugString());
  pb::Device device = shown_device(known);
  show_telemetry(found.telemetry(), device);
  EXPECT_EQ(device.DebugString(), shown.DebugString());
}

TEST(DeviceForms, ADeviceInAStoreOfFormat2IsReadAsAKnownDevice) {
  pb::KnownDevice read;
  ASSERT_TRUE(
      read.ParseFromString(described<pb::Device>("needs_release: true").SerializeAsString()));
  EXPECT_EQ(read.DebugString(), described<pb::KnownDevice>("needs_clean_up: true").DebugString());
}

TEST(DeviceForms, ADeviceThatTelemetryLeavesOutLosesItsReadings) {
  auto status = from_text<pb::NodeStatus>(
      R"(devices { id: "a" power_watts: 1 } devices { id: "b" power_watts: 1 holders { pid: 2 } })");
  show_telemetry(
      from_text<pb::NodeTelemetry>(R"(devices { key: "a" value { memory_used_mib: 3 } })"), status);
  EXPECT_EQ(status.ShortDebugString(),
            R"(devices { id: "a" memory_used_mib: 3 } devices { id: "b" })");
}

}  // namespace
}  // namespace berth::test
