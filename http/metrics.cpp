#include "http/metrics.hpp"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "base/amounts.hpp"
#include "core/views/nodes.hpp"
#include "core/views/sharing.hpp"
#include "native/sys/process.hpp"

namespace berth::http {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using prometheus::MetricType;

double in_units(std::int64_t amount) {
  return static_cast<double>(amount) / kWhole;
}

/// One byte that is not UTF-8 would make Prometheus drop the whole scrape.
std::string as_utf8(const std::string& bytes) {
  return views::Json::parse(views::to_text(bytes));
}

class Report {
 public:
  template <class Number>
  void gauge(std::string_view name, const char* help, Number value, Labels labels = {}) {
    add(name, help, MetricType::Gauge, std::move(labels)).gauge.value = static_cast<double>(value);
  }

  template <class Number>
  void counter(std::string_view name, const char* help, Number value, Labels labels = {}) {
    add(name, help, MetricType::Counter, std::move(labels)).counter.value =
        static_cast<double>(value);
  }

  prometheus::ClientMetric::Histogram& histogram(std::string_view name, const char* help) {
    return add(name, help, MetricType::Histogram, {}).histogram;
  }

  [[nodiscard]] std::string text() const {
    return prometheus::TextSerializer().Serialize(families_);
  }

 private:
  prometheus::ClientMetric& add(std::string_view name, const char* help, MetricType type,
                                Labels labels) {
    const auto [entry, is_new] = positions_.try_emplace(name, families_.size());
    if (is_new) families_.push_back({"berth_" + std::string(name), help, type});
    auto& metric = families_[entry->second].metric.emplace_back();
    metric.label = std::move(labels);
    return metric;
  }

  std::vector<prometheus::MetricFamily> families_;
  std::map<std::string_view, std::size_t> positions_;
};

prometheus::ClientMetric::Histogram cumulative(const pb::Histogram& counted) {
  prometheus::ClientMetric::Histogram histogram{0, counted.sum()};
  for (int i = 0; i < counted.counts_size(); ++i) {
    histogram.sample_count += counted.counts(i);
    histogram.bucket.push_back(
        {histogram.sample_count,
         i < counted.bounds_size() ? counted.bounds(i) : std::numeric_limits<double>::infinity()});
  }
  return histogram;
}

void add_stats(const pb::Stats& stats, Report& report) {
  report.gauge("build_info", "The scheduler's version.", 1, {{"version", stats.version()}});
  report.gauge("disk_full", "1 if the scheduler's disk is too full for new jobs.",
               stats.disk_full());
  report.gauge("store_damaged", "1 if the scheduler has found damage in its store.",
               !stats.store_damage().empty());
  for (const auto& [state, count] :
       {std::pair("pending", stats.jobs_pending()), {"running", stats.jobs_running()}})
    report.gauge("jobs", "Unfinished jobs.", count, {{"state", state}});
  report.counter("jobs_submitted_total", "Jobs accepted.", stats.jobs_submitted());
  for (const auto& [state, count] : stats.jobs_ended())
    report.counter("jobs_ended_total", "Jobs that have ended.", count, {{"state", state}});
  report.histogram("start_latency_seconds", "From a task's assignment to the news of its start.") =
      cumulative(stats.start_latency());
  report.histogram("queue_wait_seconds",
                   "From a job's submission to the news of its first start.") =
      cumulative(stats.queue_wait());
}

void add_queue(const pb::QueueView& queue, Report& report) {
  report.gauge("queue_jobs", "A queue's unfinished jobs.", queue.jobs(), {{"queue", queue.name()}});
  for (const auto& row : queue.rows()) {
    const Labels labels{{"queue", queue.name()}, {"resource", row.resource()}};
    const auto value = [&](std::int64_t amount) {
      return views::quantity_json(row, amount).get<double>();
    };
    report.gauge("queue_held", "What a queue's jobs hold; memory is in bytes.", value(row.held()),
                 labels);
    if (row.has_guarantee())
      report.gauge("queue_guarantee", "What a queue is guaranteed.", value(row.guarantee()),
                   labels);
    if (row.has_ceiling())
      report.gauge("queue_ceiling", "The most that a queue may hold.", value(row.ceiling()),
                   labels);
  }
}

void add_device(const pb::NodeView& node, const pb::Device& device, Report& report) {
  const Labels labels{{"node", node.name()}, {"device", device.id()}};
  report.gauge("device_info", "What a device is.", 1,
               {labels[0],
                labels[1],
                {"kind", device.kind()},
                {"model", as_utf8(device.model())},
                {"stand_in", device.stand_in() ? "true" : "false"}});
  report.gauge("device_healthy", "1 if a device is healthy.", device.healthy(), labels);
  report.gauge("device_withheld",
               "1 if its node keeps a device from new work, whatever its health.",
               !device.withheld().empty(), labels);
  std::int64_t held = 0;
  for (const views::Owner& owner : views::tenants_of(node, device)) held += owner.share;
  report.gauge("device_held_ratio", "The share of a device that jobs hold.", in_units(held),
               labels);
  // A silent node's last readings would pass for current ones.
  if (!node.online()) return;
  if (device.has_utilization_percent())
    report.gauge("device_utilization_ratio", "How busy a device says it is.",
                 device.utilization_percent() / 100, labels);
  if (device.has_memory_used_mib())
    report.gauge("device_memory_used_bytes", "A device's memory in use.",
                 static_cast<double>(device.memory_used_mib()) * kMiB, labels);
  if (device.has_temperature_celsius())
    report.gauge("device_temperature_celsius", "A device's temperature.",
                 device.temperature_celsius(), labels);
  if (device.has_power_watts())
    report.gauge("device_power_watts", "What a device draws.", device.power_watts(), labels);
}

void add_node(const pb::NodeView& node, const core::Capacity& capacity, Report& report) {
  const pb::NodeStatus& status = node.status();
  const Labels labels{{"node", node.name()}};
  report.gauge("node_online", "1 if a node is connected.", node.online(), labels);
  report.gauge("node_drained", "1 if an admin has drained a node.",
               views::drain_of(node, "") != nullptr, labels);
  report.gauge("node_isolated", "1 if the kernel enforces a node's device rules.",
               status.isolation() != "off", labels);
  report.gauge("node_disk_full", "1 if a node's disk is too full for new tasks.",
               status.disk_full(), labels);
  report.gauge("node_faulty", "1 if a node cannot start or isolate containers, and takes no work.",
               !status.fault().empty(), labels);
  report.gauge("node_warnings", "The warnings that 'berth nodes' shows for a node.",
               status.warnings_size(), labels);
  report.gauge("node_containers", "The containers on a node.", views::count_containers(node),
               labels);
  report.gauge("node_cpus", "The CPUs that a node offers.", in_units(status.cpu()), labels);
  report.gauge("node_cpus_held", "The CPUs that jobs hold on a node.",
               in_units(status.cpu() - capacity.free_cpu()), labels);
  report.counter("node_recoveries_total", "Starts of a node manager that found containers.",
                 status.recoveries(), labels);
  report.counter("node_rule_repairs_total", "Device rules that a node has repaired.",
                 status.rule_repairs(), labels);
}

void add_nodes(const pb::NodeList& nodes, Report& report) {
  std::map<std::string, int> by_state{{"online", 0},  {"starting", 0}, {"draining", 0},
                                      {"drained", 0}, {"closed", 0},   {"offline", 0}};
  std::map<std::string, views::DeviceCount> by_kind;
  for (const auto& node : nodes.nodes()) {
    const core::Capacity capacity = views::capacity_of(node);
    ++by_state[views::node_state(node)];
    for (const auto& [kind, count] : views::count_devices(capacity)) {
      by_kind[kind].total += count.total;
      by_kind[kind].free += views::takes_work(node) ? count.free : 0;
    }
    add_node(node, capacity, report);
    for (const auto& device : node.status().devices()) add_device(node, device, report);
  }
  for (const auto& [state, count] : by_state)
    report.gauge("nodes", "Nodes.", count, {{"state", state}});
  for (const auto& [kind, count] : by_kind) {
    report.gauge("devices", "Devices, in any state.", in_units(count.total), {{"kind", kind}});
    report.gauge("devices_free", "What new work can have of them.", in_units(count.free),
                 {{"kind", kind}});
  }
}

}  // namespace

Metrics::Metrics()
    : started_at_(static_cast<double>(native::wall_clock_ms()) / 1000),
      syncs_({0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5}) {}

void Metrics::observe_sync(double seconds, std::size_t records) {
  syncs_.Observe(seconds);
  records_.Increment(static_cast<double>(records));
}

client::Result<std::string> Metrics::collect(client::Client& scheduler) const {
  Report report;
  report.gauge("start_time_seconds", "When the scheduler started, in seconds since 1970.",
               started_at_);
  report.histogram("store_sync_seconds", "From handing the store a batch to its being on disk.") =
      syncs_.Collect().histogram;
  report.counter("store_records_total", "The records in those batches.", records_.Value());
  return scheduler.stats()
      .and_then([&](const pb::Stats& stats) {
        add_stats(stats, report);
        return scheduler.list_queues();
      })
      .and_then([&](const pb::QueueList& queues) {
        for (const auto& queue : queues.queues()) add_queue(queue, report);
        return scheduler.list_nodes();
      })
      .map([&](const pb::NodeList& nodes) {
        add_nodes(nodes, report);
        return report.text();
      });
}

}  // namespace berth::http
