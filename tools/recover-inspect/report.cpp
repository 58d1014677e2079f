#include "tools/recover-inspect/report.hpp"

#include <google/protobuf/util/json_util.h>

#include "core/model/peers.hpp"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

using views::shares_json;
using views::text_or_null;
using views::time_json;
using views::uid_json;
using views::value_or_null;

namespace protobuf = google::protobuf;

std::string cluster_of(const Examined& examined) {
  return examined.is_node
             ? core::first_of(examined.records, pb::Record::kNodeSelf).node_self().cluster_id()
             : core::first_of(examined.records, pb::Record::kCluster).cluster().cluster_id();
}

Json owner_json(const core::Ownership& owner) {
  const auto& assignment = owner.assignment;
  return {{"container", to_string(core::holder_id_of(assignment))},
          {"is_executor", core::is_executor(assignment.container())},
          {"job", assignment.container().job()},
          {"user", value_or_null(assignment.has_user(), user_name(assignment.user()))},
          {"uid", value_or_null(assignment.has_user(), uid_json(assignment.user()))},
          {"node", text_or_null(owner.node)},
          {"devices", shares_json(assignment)},
          {"peer_devices", core::peer_devices(assignment)},
          {"since", time_json(owner.since)},
          {"until", time_json(owner.until)},
          {"store", text_or_null(owner.store)},
          {"folder", text_or_null(owner.folder)},
          {"kernel", text_or_null(owner.kernel)}};
}

Json report_json(const Examined& examined, const std::vector<core::Ownership>& owners) {
  Json json{{"folder", examined.folder},
            {"kind", examined.is_node ? "node" : "scheduler"},
            {"cluster", text_or_null(cluster_of(examined))},
            {"daemon_pid",
             value_or_null(examined.daemon_pid.has_value(), examined.daemon_pid.value_or(0))},
            {"kernel_compared", examined.kernel_compared},
            {"containers", Json::array()},
            {"findings", Json::array()},
            {"notes", examined.notes}};
  for (const auto& owner : owners) json["containers"].push_back(owner_json(owner));
  for (const auto& problem : examined.inspection.problems) {
    json["findings"].push_back({{"code", problem.code},
                                {"subject", problem.subject},
                                {"found", problem.found},
                                {"next", problem.next}});
  }
  return json;
}

std::string owners_text(const std::vector<core::Ownership>& owners) {
  if (owners.empty()) return "No containers.\n";
  Table table({"NODE", "DEVICES", "CONTAINER", "JOB", "USER", "SINCE", "UNTIL", "STORE", "FOLDER",
               "KERNEL"});
  for (const auto& owner : owners) {
    const auto& assignment = owner.assignment;
    std::vector<std::string> devices;
    for (const auto& device : assignment.devices())
      devices.push_back(with_share(device.id(), device.share()));
    if (devices.empty()) devices.emplace_back(assignment.has_user() ? "none" : "unknown");
    if (const auto others = core::peer_devices(assignment); !others.empty())
      devices.back() += fmt::format(" (peers: {})", fmt::join(others, ", "));
    table.add({owner.node, fmt::to_string(fmt::join(devices, ", ")),
               core::is_executor(assignment.container())
                   ? fmt::format("executor {}", assignment.container().index())
                   : to_string(core::id_of(assignment)),
               std::to_string(assignment.container().job()),
               assignment.has_user() ? user_name(assignment.user()) : "", local_time(owner.since),
               local_time(owner.until), owner.store, owner.folder, owner.kernel});
  }
  return table.render();
}

void print_line(const std::string& line) {
  print(printable(line) + '\n');
}

void print_text(const Examined& examined, const std::vector<core::Ownership>& owners) {
  const std::string cluster = cluster_of(examined);
  print_line(fmt::format(
      "{}: a {}'s state{}; its daemon is {}.", examined.folder,
      examined.is_node ? "node" : "scheduler", cluster.empty() ? "" : " in cluster " + cluster,
      examined.daemon_pid ? fmt::format("running as process {}", *examined.daemon_pid)
                          : "not running"));
  for (const auto& note : examined.notes) print_line(note);
  print('\n' + owners_text(owners) + '\n');
  const auto& problems = examined.inspection.problems;
  for (const auto& problem : problems) {
    print_line(fmt::format("[{}] {}: {}", problem.code, problem.subject, problem.found));
    print_line("    " + problem.next);
  }
  print(problems.empty()
            ? "Consistent.\n"
            : fmt::format("\n{} finding{}.\n", problems.size(), problems.size() == 1 ? "" : "s"));
}

/// Protobuf writes `bytes` as base64, but Berth keeps text in them.
void show_bytes_as_text(const protobuf::Message& message, Json& json) {
  const auto* reflection = message.GetReflection();
  std::vector<const protobuf::FieldDescriptor*> fields;
  reflection->ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->is_map()) continue;  // A JSON object, and none has bytes in it.
    const bool repeated = field->is_repeated();
    for (int i = 0; i < (repeated ? reflection->FieldSize(message, field) : 1); ++i) {
      Json& value =
          repeated ? json[field->name()][static_cast<std::size_t>(i)] : json[field->name()];
      if (field->type() == protobuf::FieldDescriptor::TYPE_BYTES) {
        value = repeated ? reflection->GetRepeatedString(message, field, i)
                         : reflection->GetString(message, field);
      } else if (field->type() == protobuf::FieldDescriptor::TYPE_MESSAGE) {
        show_bytes_as_text(repeated ? reflection->GetRepeatedMessage(message, field, i)
                                    : reflection->GetMessage(message, field),
                           value);
      }
    }
  }
}

}  // namespace

void print_report(const Examined& examined, const std::vector<core::Ownership>& owners, bool json) {
  json ? print_json(report_json(examined, owners)) : print_text(examined, owners);
}

void print_records(const std::vector<pb::Record>& records) {
  protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_primitive_fields = true;
  Json list = Json::array();
  for (const auto& record : records) {
    std::string text;
    if (!protobuf::util::MessageToJsonString(record, &text, options).ok()) text = "{}";
    list.push_back(Json::parse(text));
    show_bytes_as_text(record, list.back());
  }
  print_json(list);
}

}  // namespace berth::tools
