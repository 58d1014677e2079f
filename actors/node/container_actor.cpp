#include "actors/node/messages.hpp"
#include "host/talk.hpp"
#include "native/sys/fields.hpp"

namespace berth::actors {
namespace {

namespace io = caf::io;

constexpr std::size_t kReadBytes = 256;
constexpr Duration kFirstPause(5);
constexpr Duration kLongestPause(1000);
/// Followers that have gone away leave their requests behind. Past this many all are answered, and
/// the live ones ask again.
constexpr std::size_t kMaxHeldRequests = 256;

using Broker = ContainerActor::extend<caf::reacts_to<LookAgain>, caf::reacts_to<io::new_data_msg>,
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
          if (held_.size() >= kMaxHeldRequests) release_requests(true);
          held_.push_back(serve);
          await_output(serve);
        },
        [this](core::TalkToContainer& talk) {
          if (talks_.size() >= kMaxHeldRequests)
            answer(talks_.begin()->first,
                   core::failure(pb::Failure::UNAVAILABLE, "the task is busy"));
          talks_[++last_talk_] = std::move(talk);
          pass_on_talk(last_talk_);
        },
        [this](core::DetachReader) { say("detach\n"); },
        [this](const core::ReleaseContainer& release) {
          release_requests(false);
          while (!talks_.empty()) answer(talks_.begin()->first, host::input_taken(true));
          if (release.stored) say("stored\n");
          quit();
        },
        [this](LookAgain) {
          send(machine_, Conclude{id_, shimless_ && stop_ && stop_->has_grace_ms()});
        },
        [this](const io::new_data_msg& message) {
          unread_.append(message.buf.begin(), message.buf.end());
          const auto whole = unread_.rfind('\n') + 1;
          for (const auto line : native::split(std::string_view(unread_).substr(0, whole), '\n')) {
            hear(line);
          }
          unread_.erase(0, whole);
        },
        [this](const io::connection_closed_msg& closed) {
          if (shim_ == closed.handle && !ended_) look_again();
          if (shim_ == closed.handle) shim_.reset();
        },
    };
  }

 private:
  void take_over(const ShimConnection& connection) {
    if (const auto former = std::exchange(shim_, std::nullopt)) close(*former);
    shimless_ = connection.fd < 0;
    if (shimless_) {
      look_again();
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

  /// At once the first time, which is how every container ends. Then ever more slowly, for one
  /// whose shim keeps dying or that can have none.
  void look_again() {
    if (pause_ == Duration(0)) {
      send(machine_, Conclude{id_});
    } else {
      delayed_send(this, pause_, LookAgain{});
    }
    pause_ = std::clamp(2 * pause_, kFirstPause, kLongestPause);
  }

  void hear(std::string_view line) {
    const auto words = native::split(line, ' ');
    if (line.starts_with(native::kControlGreeting) && words.size() >= 4) {
      Started started{id_};
      started.process.set_pid(static_cast<int>(native::to_number(words[2]).value_or(0)));
      started.process.set_started_at(native::to_number(words[3]).value_or(0));
      started.process.set_cgroup(cgroup_);
      send(manager_, std::move(started));
      greeted_ = true;
      shim_talks_ = words.back() == native::kTalksWord;
      pass_on_stop();
      for (const auto& serve : held_) await_output(serve);
      for (auto next = talks_.begin(); next != talks_.end();) pass_on_talk(next++->first);
    } else if (auto answered = host::parse_talk_answer(line)) {
      answer(answered->first, std::move(answered->second));
    } else if (line == "output") {
      release_requests(true);
    } else if (line == "ended") {
      ended_ = true;
      look_again();
    } else if (line == "stuck") {
      send(manager_, Stuck{id_});
    } else if (line == "disk-full" || line == "disk-free") {
      send(manager_,
           host::Surroundings::Progress{
               id_, line == "disk-full" ? "its output waits for room on the node's disk" : ""});
    }
  }

  void say(const std::string& line) {
    if (!shim_ || !greeted_) return;
    const auto handle = *shim_;
    write(handle, line.size(), line.data());
    flush(handle);
  }

  void pass_on_stop() {
    if (!stop_) return;
    say(fmt::format("stop {} {} {}\n", stop_->serial(), stop_->signal(),
                    stop_->has_grace_ms() ? stop_->grace_ms() : -1));
  }

  void pass_on_talk(std::int64_t id) {
    if (greeted_ && !shim_talks_) {
      answer(id,
             core::failure(pb::Failure::INVALID,
                           "the task was started by an earlier release, and takes no commands"));
    } else {
      say(host::talk_line(id, talks_.at(id).request));
    }
  }

  void answer(std::int64_t id, pb::Envelope envelope) {
    if (const auto talk = talks_.extract(id)) {
      send(manager_, Answered{talk.mapped().connection, talk.mapped().request.request_id(),
                              std::move(envelope)});
    }
  }

  void await_output(const core::ServeOutput& serve) {
    const pb::ReadOutput& request = serve.request;
    if (request.attached() || request.session() != 0) {
      say(fmt::format("delivered {} {} {}\n", request.session(), request.stdout_offset(),
                      request.stderr_offset()));
    }
    const std::uint64_t bytes = request.stdout_offset() + request.stderr_offset();
    say(request.session() == 0 ? fmt::format("await {}\n", bytes)
                               : fmt::format("await-session {} {}\n", request.session(), bytes));
  }

  void release_requests(bool live) {
    for (auto& serve : std::exchange(held_, {})) {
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
  std::optional<pb::StopOrder> stop_;  // Kept for a shim that is not there yet, or comes next.
  std::vector<core::ServeOutput> held_;
  std::map<std::int64_t, core::TalkToContainer> talks_;  // Unanswered.
  std::int64_t last_talk_ = 0;
  bool shim_talks_ = false;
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
