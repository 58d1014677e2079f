#include "bench/load/peers.hpp"

#include <fmt/format.h>

#include <array>

#include "native/sys/process.hpp"

namespace berth::load {
namespace {

constexpr std::int64_t kGiB = 1024 * kMiB;
/// What the scheduler allows a user's connection.
constexpr std::size_t kMaxUnanswered = 16;

struct Shape {
  int percent;
  std::int64_t gpu;
  std::int64_t cpus;
  std::int64_t memory_gib;
};

constexpr std::array<Shape, 12> kShapes{{{25, kWhole, 4, 16},
                                         {15, kWhole, 8, 32},
                                         {10, kWhole, 12, 64},
                                         {10, kWhole / 2, 4, 16},
                                         {5, kWhole / 2, 2, 8},
                                         {10, kWhole / 4, 2, 8},
                                         {5, kWhole / 10, 1, 4},
                                         {7, 2 * kWhole, 16, 64},
                                         {3, 2 * kWhole, 8, 128},
                                         {4, 4 * kWhole, 32, 256},
                                         {2, 8 * kWhole, 64, 512},
                                         {4, 0, 4, 8}}};

pb::Resources draw_shape(std::mt19937_64& random) {
  const Shape* shape = kShapes.data();
  for (auto left = static_cast<int>(random() % 100); left >= shape->percent; ++shape)
    left -= shape->percent;
  pb::Resources resources;
  resources.set_cpu(shape->cpus * kWhole);
  resources.set_memory_bytes(shape->memory_gib * kGiB);
  if (shape->gpu == 0) return resources;
  pb::DeviceRequest& request = *resources.add_devices();
  request.set_kind("gpu");
  request.set_amount(shape->gpu);
  return resources;
}

}  // namespace

SimulatedNode::SimulatedNode(Wires& wires, Totals& totals, std::uint32_t number, std::uint32_t gpus)
    : Wire(wires), totals_(totals), epoch_(static_cast<std::uint64_t>(native::wall_clock_ms())) {
  hello_.set_name(fmt::format("simulated-{:05}", number));
  hello_.set_instance("simulated");
  pb::NodeStatus& status = *hello_.mutable_status();
  status.set_cpu(96 * kWhole);
  status.set_memory_bytes(768 * kGiB);
  status.set_isolation("off");
  status.set_allow_root_jobs(true);
  for (std::uint32_t i = 0; i < gpus; ++i) {
    pb::Device& device = *status.add_devices();
    // As long as a real one.
    device.set_id(fmt::format("GPU-{:08x}-0000-0000-0000-{:012x}", i, number));
    device.set_kind("gpu");
    device.set_model(number % 4 == 0 ? "Simulated GPU, large" : "Simulated GPU");
    device.set_memory_mib(number % 4 == 0 ? 81920 : 40960);
    device.set_index(i);
    device.set_healthy(true);
    device.set_stand_in(true);
    device.add_files()->set_path(fmt::format("/dev/simulated{}", i));
  }
}

void SimulatedNode::on_connected() {
  link_.emplace(core::ConnectionId{}, ++epoch_);
  pb::Envelope envelope;
  pb::NodeHello& hello = *envelope.mutable_node_hello() = hello_;
  for (const auto& [id, container] : containers_) *hello.add_containers() = container;
  say(std::move(envelope));
}

void SimulatedNode::note_disconnection() {
  if (std::exchange(welcomed_, false)) --totals_.online;
}

void SimulatedNode::on_message(const pb::Envelope& envelope) {
  if (envelope.has_welcome()) {
    hello_.set_cluster_id(envelope.welcome().cluster_id());
    hello_.set_incarnation(envelope.welcome().incarnation());
    if (!std::exchange(welcomed_, true)) ++totals_.online;
  } else if (envelope.has_launch()) {
    const core::ContainerId id = core::id_of(envelope.launch().assignment());
    const auto [entry, is_new] = containers_.try_emplace(id);
    if (!is_new) return;
    *entry->second.mutable_assignment() = envelope.launch().assignment();
    entry->second.mutable_process()->set_started_at(native::wall_clock_ms());
    report(entry->second);
    ++totals_.started;
    totals_.running.emplace_back(this, id);
  } else if (envelope.has_stop()) {
    end(core::id_of(envelope.stop().container()), pb::ContainerResult::STOPPED);
  } else if (envelope.has_result_stored()) {
    totals_.stored += containers_.erase(core::id_of(envelope.result_stored()));
  } else if (envelope.has_read_output()) {
    pb::Envelope answer;
    answer.set_request_id(envelope.request_id());
    answer.mutable_output()->set_ended(true);
    say(std::move(answer));
  } else if (envelope.has_failure()) {
    totals_.refusal = envelope.failure().message();
  }
}

void SimulatedNode::end(core::ContainerId id, pb::ContainerResult::Outcome outcome) {
  const auto found = containers_.find(id);
  if (found == containers_.end() || found->second.has_result()) return;
  pb::ContainerResult& result = *found->second.mutable_result();
  result.set_outcome(outcome);
  result.set_exit_code(0);
  result.set_output_bytes(0);
  ++totals_.ended;
  report(found->second);
}

void SimulatedNode::beat() {
  pb::Envelope envelope;
  envelope.mutable_heartbeat();
  say(std::move(envelope));
}

void SimulatedNode::report(const pb::ContainerReport& container) {
  pb::Envelope envelope;
  *envelope.mutable_container_report() = container;
  say(std::move(envelope));
}

void SimulatedNode::say(pb::Envelope envelope) {
  if (link_) send(link_->send(std::move(envelope)).envelope);
}

Submitter::Submitter(Wires& wires, Totals& totals, std::uint32_t seed, const std::string& queue,
                     bool with_keys, std::uint32_t priorities)
    : Wire(wires), totals_(totals), random_(seed), priorities_(priorities) {
  request_.set_protocol(pb::PROTOCOL_CURRENT);
  request_.mutable_submit()->set_queue_anyway(true);
  if (with_keys) key_prefix_ = native::random_hex(4);
  pb::JobSpec& spec = *request_.mutable_submit()->mutable_spec();
  spec.set_queue(queue);
  spec.set_working_dir("/srv/experiments");
  // About as much as a login shell has.
  for (int i = 0; i < 25; ++i)
    spec.add_environment(fmt::format("VARIABLE_{}={}", i, native::random_hex(14)));
  pb::GroupSpec& group = *spec.add_groups();
  for (const char* word : {"python", "train.py", "--seed", ""}) group.add_command(word);
}

bool Submitter::submit() {
  if (!is_connected() || unanswered_.size() >= kMaxUnanswered) return false;
  request_.set_request_id(++last_request_);
  if (!key_prefix_.empty())
    request_.mutable_submit()->set_request_key(key_prefix_ + std::to_string(last_request_));
  pb::JobSpec& spec = *request_.mutable_submit()->mutable_spec();
  if (priorities_ > 1) spec.set_priority(static_cast<std::int32_t>(random_() % priorities_));
  pb::GroupSpec& group = *spec.mutable_groups(0);
  group.set_command(3, std::to_string(totals_.requested++));
  *group.mutable_resources() = draw_shape(random_);
  send_frame(unanswered_[last_request_] = net::encode_frame(request_));
  return true;
}

void Submitter::on_connected() {
  for (const auto& [id, frame] : unanswered_) send_frame(frame);
}

void Submitter::on_message(const pb::Envelope& envelope) {
  if (envelope.has_failure()) totals_.refusal = envelope.failure().message();
  totals_.submitted += unanswered_.erase(envelope.request_id());
  totals_.newest_job = std::max(totals_.newest_job, envelope.submitted().job());
}

}  // namespace berth::load
