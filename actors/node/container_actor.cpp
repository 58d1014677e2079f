#include "actors/node/messages.hpp"
#include "base/backoff.hpp"
#include "host/session_requests.hpp"
#include "native/sys/fields.hpp"

namespace berth::actors {
namespace {

namespace io = caf::io;

constexpr std::size_t kReadBytes = 256;
constexpr Backoff<Duration> kBackoff{Duration(5), Duration(1000)};
/// Clients that have gone away leave their waiting requests behind. Past this many, requests are
/// answered early, and the clients that are still there ask again.
constexpr std::size_t kMaxWaitingRequests = 256;

using Broker =
    ContainerActor::extend<caf::reacts_to<InspectAgain>, caf::reacts_to<io::new_data_msg>,
                           caf::reacts_to<io::connection_closed_msg>>;

class ContainerBroker final : public Broker::broker_base {
 public:
  ContainerBroker(caf::actor_config& config, core::ContainerId id, NodeManager manager,
                  MachineActor machine, OutputActor output)
      : Broker::broker_base(config),
        id_(id),
        manager_(std::move(manager)),
        machine_(std::move(machine)),
        output_(std::move(output)) {}

  behavior_type make_behavior() override {
    return {
        [this](const ShimConnection& connection) { take_over(connection); },
        [this](const core::StopContainer& stop) {
          stop_ = stop.order;
          pass_on_stop();
        },
        [this](const core::ServeOutput& serve) {
          if (output_requests_.size() >= kMaxWaitingRequests) answer_output_requests(true);
          output_requests_.push_back(serve);
          await_output(serve);
        },
        [this](core::ForwardToShim& forwarded) {
          if (forwarded_.size() >= kMaxWaitingRequests)
            answer(forwarded_.begin()->first,
                   core::failure(pb::Failure::UNAVAILABLE, "the task is busy"));
          forwarded_[++last_forwarded_id_] = std::move(forwarded);
          send_line(host::format_request_line(last_forwarded_id_,
                                              forwarded_.at(last_forwarded_id_).request));
        },
        [this](core::DetachReader) { send_line("detach\n"); },
        [this](const core::UnwatchContainer& order) {
          answer_output_requests(false);
          while (!forwarded_.empty()) answer(forwarded_.begin()->first, host::input_taken(true));
          if (order.stored) send_line("stored\n");
          quit();
        },
        [this](InspectAgain) {
          send(machine_, InspectContainer{id_, shimless_ && stop_ && stop_->has_grace_ms()});
        },
        [this](const io::new_data_msg& message) {
          unread_.append(message.buf.begin(), message.buf.end());
          const auto whole = unread_.rfind('\n') + 1;
          for (const auto line : native::split(std::string_view(unread_).substr(0, whole), '\n')) {
            handle_line(line);
          }
          unread_.erase(0, whole);
        },
        [this](const io::connection_closed_msg& closed) {
          if (shim_ == closed.handle && !ended_) inspect_again();
          if (shim_ == closed.handle) shim_.reset();
        },
    };
  }

 private:
  void take_over(const ShimConnection& connection) {
    if (const auto former = std::exchange(shim_, std::nullopt)) close(*former);
    shimless_ = connection.fd < 0;
    if (shimless_) {
      inspect_again();
      return;
    }
    cgroup_ = connection.cgroup;
    unread_.clear();
    greeted_ = false;
    ended_ = false;
    const auto handle = add_scribe(connection.fd);
    shim_ = handle;
    configure_read(handle, io::receive_policy::at_most(kReadBytes));
  }

  /// Asks the machine actor whether the container has ended. The first time is at once, since every
  /// container ends this way. Later ones back off, for a shim that keeps dying or cannot be
  /// started.
  void inspect_again() {
    if (pause_ == Duration(0)) {
      send(machine_, InspectContainer{id_});
    } else {
      delayed_send(this, pause_, InspectAgain{});
    }
    pause_ = kBackoff.after(pause_);
  }

  void handle_line(std::string_view line) {
    const auto words = native::split(line, ' ');
    if (line.starts_with(native::kControlGreeting) && words.size() >= 4) {
      Started started{id_};
      started.process.set_pid(static_cast<int>(native::to_number(words[2]).value_or(0)));
      started.process.set_started_at(native::to_number(words[3]).value_or(0));
      started.process.set_cgroup(cgroup_);
      send(manager_, std::move(started));
      greeted_ = true;
      pass_on_stop();
      for (const auto& serve : output_requests_) await_output(serve);
      for (const auto& [id, forwarded] : forwarded_)
        send_line(host::format_request_line(id, forwarded.request));
    } else if (auto answered = host::parse_answer_line(line)) {
      answer(answered->first, std::move(answered->second));
    } else if (line == "output") {
      answer_output_requests(true);
    } else if (line == "ended") {
      ended_ = true;
      inspect_again();
    } else if (line == "stuck") {
      send(manager_, Stuck{id_});
    } else if (line == "disk-full" || line == "disk-free") {
      send(manager_,
           host::Stager::Progress{
               id_, line == "disk-full" ? "its output waits for room on the node's disk; 'berth "
                                          "fetch ID --remove' frees what an ended job's files take"
                                        : ""});
    }
  }

  void send_line(const std::string& line) {
    if (!shim_ || !greeted_) return;
    const auto handle = *shim_;
    write(handle, line.size(), line.data());
    flush(handle);
  }

  void pass_on_stop() {
    if (!stop_) return;
    send_line(fmt::format("stop {} {} {}\n", stop_->serial(), stop_->signal(),
                          stop_->has_grace_ms() ? stop_->grace_ms() : -1));
  }

  void answer(std::int64_t id, pb::Envelope envelope) {
    if (const auto forwarded = forwarded_.extract(id)) {
      send(manager_, Answered{forwarded.mapped().connection,
                              forwarded.mapped().request.request_id(), std::move(envelope)});
    }
  }

  void await_output(const core::ServeOutput& serve) {
    const pb::ReadOutput& request = serve.request;
    if (request.attached() || request.session() != 0) {
      send_line(fmt::format("delivered {} {} {}\n", request.session(), request.stdout_offset(),
                            request.stderr_offset()));
    }
    const std::uint64_t bytes = request.stdout_offset() + request.stderr_offset();
    send_line(request.session() == 0
                  ? fmt::format("await {}\n", bytes)
                  : fmt::format("await-session {} {}\n", request.session(), bytes));
  }

  void answer_output_requests(bool live) {
    for (auto& serve : std::exchange(output_requests_, {})) {
      serve.live = live;
      send(output_, std::move(serve));
    }
  }

  core::ContainerId id_;
  NodeManager manager_;
  MachineActor machine_;
  OutputActor output_;
  std::optional<io::connection_handle> shim_;
  bool greeted_ = false;
  bool ended_ = false;
  bool shimless_ = false;
  std::string unread_;
  std::string cgroup_;
  std::optional<pb::StopOrder> stop_;  // It is repeated to each shim that connects.
  std::vector<core::ServeOutput> output_requests_;
  std::map<std::int64_t, core::ForwardToShim> forwarded_;  // The shim has yet to answer these.
  std::int64_t last_forwarded_id_ = 0;
  Duration pause_{0};
};

}  // namespace

ContainerActor spawn_container_actor(caf::actor_system& system, core::ContainerId id,
                                     NodeManager manager, MachineActor machine,
                                     OutputActor output) {
  return spawn_broker<ContainerBroker>(system, id, std::move(manager), std::move(machine),
                                       std::move(output));
}

}  // namespace berth::actors
