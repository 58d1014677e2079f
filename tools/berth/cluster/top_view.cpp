#include "tools/berth/cluster/top_view.hpp"

#include <cmath>
#include <span>

#include "base/amounts.hpp"
#include "core/model/settings.hpp"
#include "native/sys/files.hpp"
#include "tools/common/names.hpp"
#include "tools/common/table.hpp"

namespace berth::tools {
namespace {

using Tone = TopFrame::Tone;

/// These are the two lines on top, and a gap, a heading and a remark for each table.
constexpr std::size_t kFixedRows = 8;
constexpr std::size_t kBarWidth = 8;
constexpr std::size_t kMaxMarks = 32;
constexpr std::size_t kMaxOwners = 4;
constexpr std::size_t kNameWidth = 20;
/// A narrow window needs the room for the reason.
constexpr std::size_t kLeastJobNameWidth = 12;

std::string amount_text(double amount) {
  return format_amount(std::llround(amount * kWhole));
}

std::string brief(const std::string& text) {
  return shorten(text, kNameWidth);
}

double held_share(const DeviceInfo& device) {
  double held = 0;
  for (const DeviceOwner& owner : device.owners) held += owner.share;
  return std::clamp(held, 0.0, 1.0);
}

/// Returns how many of a bar's `steps` to fill. A device in use gets at least one, and a device
/// with room left never gets all.
std::size_t steps_held(const DeviceInfo& device, std::size_t steps) {
  const double held = held_share(device);
  if (held == 0 || held > 0.999) return held == 0 ? 0 : steps;
  const auto nearest = static_cast<std::size_t>(std::lround(held * static_cast<double>(steps)));
  return std::clamp<std::size_t>(nearest, 1, steps - 1);
}

std::string percent_text(std::optional<double> percent) {
  return percent ? fmt::format("{:.0f}%", *percent) : "";
}

std::string memory_text(const DeviceInfo& device) {
  if (!device.memory_bytes) return {};
  const auto gib = [](std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 30); };
  std::string all = fmt::format("{:.0f}G", gib(*device.memory_bytes));
  if (!device.memory_used_bytes) return all;
  return fmt::format("{:.1f}/{}", gib(*device.memory_used_bytes), all);
}

std::string owners_text(const DeviceInfo& device) {
  std::map<JobId, std::string> users;
  for (const DeviceOwner& owner : device.owners) users[owner.job] = owner.user;
  std::vector<std::string> parts;
  for (const auto& [job, user] : users) {
    parts.push_back(parts.size() < kMaxOwners ? fmt::format("{} ({})", job, user) : "...");
    if (parts.size() > kMaxOwners) break;
  }
  if (parts.empty()) return device.problem.empty() ? "-" : device.problem;
  return fmt::format("{}{}{}", fmt::join(parts, ", "), device.problem.empty() ? "" : "; ",
                     device.problem);
}

std::vector<std::string> device_row(const DeviceInfo& device) {
  const std::size_t held = steps_held(device, kBarWidth);
  return {brief(device.node),
          brief(device.id),
          device.stand_in ? device.kind + " (stand-in)" : brief(device.model),
          std::string(held, '#') + std::string(kBarWidth - held, '.'),
          percent_text(device.utilization_percent),
          memory_text(device),
          owners_text(device)};
}

std::vector<std::string> node_row(const NodeInfo& node) {
  struct Kind {
    double free = 0;
    int count = 0;
    bool stand_ins = false;
  };
  std::string marks;
  std::map<std::string, Kind> kinds;
  double utilization = 0;
  int reporting = 0;
  for (const DeviceInfo& device : node.devices) {
    marks += device.problem.empty() ? std::string_view(".123456789#")[steps_held(device, 10)] : 'x';
    Kind& kind = kinds[device.kind];
    kind = {kind.free + device.free, kind.count + 1, kind.stand_ins || device.stand_in};
    utilization += device.utilization_percent.value_or(0);
    reporting += device.utilization_percent ? 1 : 0;
  }
  std::vector<std::string> free;
  free.reserve(kinds.size() + 1);
  for (const auto& [name, kind] : kinds) {
    free.push_back(fmt::format("{}/{} {}{}", amount_text(kind.free), kind.count, name,
                               kind.stand_ins ? " (stand-ins)" : ""));
  }
  free.push_back(fmt::format("{}/{} cpu", amount_text(node.free_cpu), amount_text(node.cpu)));
  return {brief(node.name), node.problem, shorten(marks, kMaxMarks),
          percent_text(reporting == 0 ? std::nullopt : std::optional(utilization / reporting)),
          fmt::to_string(fmt::join(free, ", "))};
}

std::string needs_text(const Resources& resources) {
  std::map<std::string, double> amounts = resources.devices;
  if (resources.gpu) amounts["gpu"] = *resources.gpu;
  if (resources.fpga) amounts["fpga"] = *resources.fpga;
  if (amounts.empty()) amounts["cpu"] = resources.cpu.value_or(0);
  std::vector<std::string> parts;
  parts.reserve(amounts.size());
  for (const auto& [kind, amount] : amounts) parts.push_back(amount_text(amount) + ' ' + kind);
  return brief(fmt::to_string(fmt::join(parts, ", ")));
}

std::vector<std::string> job_row(const JobInfo& job, Time now, std::size_t columns) {
  const auto age = std::max(Milliseconds(0), now - job.started_at.value_or(job.submitted_at));
  const Milliseconds step =
      age < std::chrono::hours(1) ? Milliseconds(std::chrono::seconds(1)) : std::chrono::minutes(1);
  const bool has_many = job.task_count != 1 || job.open;
  return {std::to_string(job.id),
          shorten(job.name, std::max(kLeastJobNameWidth, columns / 6)),
          brief(job.user),
          job.queue == core::kDefaultQueue ? "" : brief(job.queue),
          to_string(job.state),
          needs_text(job.resources),
          has_many ? std::to_string(job.tasks_running) : "",
          has_many ? fmt::format("{}/{}", job.tasks_ended, job.task_count) : "",
          format_duration(age - (age % step)),
          job.reason};
}

class Painter {
 public:
  Painter(const TopSnapshot& snapshot, const TopWindow& window)
      : snapshot_(snapshot), window_(window) {}

  TopFrame paint() {
    const std::size_t room = std::max(window_.rows, kFixedRows + 2) - kFixedRows;
    const std::size_t for_nodes = room - std::min(snapshot_.jobs.size(), room / 2);
    std::size_t devices = 0;
    for (const NodeInfo& node : snapshot_.page.nodes) devices += node.devices.size();
    const bool has_all_nodes = snapshot_.page.nodes.size() >= snapshot_.overview.nodes;
    frame_.by_device =
        devices > 0 && window_.by_device.value_or(has_all_nodes && devices <= for_nodes);
    add_summary();
    add_jobs(room - add_nodes(for_nodes));
    frame_.lines.resize(std::min(frame_.lines.size(), window_.rows));
    return std::move(frame_);
  }

 private:
  void add(std::string_view text, Tone tone = Tone::plain) {
    frame_.lines.push_back({shorten(std::string(text), window_.columns), tone});
  }

  /// `tones` has one entry for each row, the heading included.
  void add(const Table& table, const std::vector<Tone>& tones) {
    const std::string text = table.render();
    std::size_t row = 0;
    for (const auto& line : native::split(text, '\n')) add(line, tones.at(row++));
  }

  void add_summary() {
    const Overview& overview = snapshot_.overview;
    add(fmt::format("{}  {} of {} nodes online; {} jobs running, {} pending",
                    local_time(snapshot_.at.time_since_epoch().count()), overview.nodes_online,
                    overview.nodes, overview.jobs_running, overview.jobs_pending));
    if (!snapshot_.trouble.empty()) {
      add("Out of date, and trying again: " + snapshot_.trouble, Tone::trouble);
    } else {
      add((window_.has_keys ? "q quit  d devices or nodes  n next  p previous  " : "") +
          snapshot_.address);
    }
  }

  /// Returns how many rows it took.
  std::size_t add_nodes(std::size_t room) {
    const std::vector<NodeInfo>& nodes = snapshot_.page.nodes;
    Table table = frame_.by_device
                      ? Table({"NODE", "DEVICE", "MODEL", "HELD", "BUSY", "MEMORY", "JOBS"})
                      : Table({"NODE", "STATE", "DEVICES", "BUSY", "FREE"});
    std::vector<Tone> tones{Tone::heading};
    std::size_t rows = 0;
    std::size_t shown = 0;
    std::size_t cut = 0;
    for (const NodeInfo& node : nodes) {
      const std::size_t wanted = frame_.by_device ? node.devices.size() : 1;
      if (rows > 0 && rows + wanted > room) break;
      const std::size_t taken = std::min(wanted, room);
      for (std::size_t i = 0; i < taken; ++i) {
        table.add(frame_.by_device ? device_row(node.devices[i]) : node_row(node));
        const std::string& problem = frame_.by_device ? node.devices[i].problem : node.problem;
        tones.push_back(problem.empty() ? Tone::plain : Tone::trouble);
      }
      cut += wanted - taken;
      rows += taken;
      ++shown;
    }
    add("");
    if (rows == 0) {
      add(snapshot_.overview.nodes == 0 ? "No node has joined the cluster." : "No more nodes.");
      return 0;
    }
    add(table, tones);
    std::vector<std::string> remarks;
    if (cut > 0) remarks.push_back(fmt::format("{} devices do not fit", cut));
    if (shown < nodes.size() || snapshot_.page.more) {
      frame_.next_page = nodes[shown - 1].name;
      remarks.emplace_back("more nodes follow");
    }
    if (!frame_.by_device) remarks.emplace_back(". free, 1-9 tenths held, # held, x takes no work");
    if (!remarks.empty()) add(fmt::format("({})", fmt::join(remarks, "; ")));
    return rows;
  }

  void add_jobs(std::size_t room) {
    add("");
    if (snapshot_.jobs.empty()) {
      add("No job is running or waiting.");
      return;
    }
    Table table({"JOB", "NAME", "USER", "QUEUE", "STATE", "EACH", "RUN", "DONE", "TIME", "REASON"});
    const std::size_t shown = std::min(room, snapshot_.jobs.size());
    std::vector<Tone> tones{Tone::heading};
    for (const JobInfo& job : std::span(snapshot_.jobs).first(shown)) {
      table.add(job_row(job, snapshot_.at, window_.columns));
      tones.push_back(job.state == State::pending ? Tone::waiting : Tone::plain);
    }
    add(table, tones);
    const std::uint64_t all = snapshot_.overview.jobs_running + snapshot_.overview.jobs_pending;
    if (all > shown) add(fmt::format("(and {} older)", all - shown));
  }

  const TopSnapshot& snapshot_;
  const TopWindow& window_;
  TopFrame frame_;
};

}  // namespace

TopFrame draw_top(const TopSnapshot& snapshot, const TopWindow& window) {
  return Painter(snapshot, window).paint();
}

}  // namespace berth::tools
