#include "actors/node/messages.hpp"

namespace berth::actors {
namespace {

/// Of each stream in one answer. The client asks for more when it is ready, which is the
/// back-pressure.
constexpr std::size_t kChunkBytes = 256 * std::size_t{1024};

pb::Envelope read_output(const native::ContainerFolders& folders, const core::ServeOutput& serve) {
  const auto& request = serve.request;
  const std::string name = to_string(core::id_of(request.container()));
  const auto out =
      folders.read_output(name, native::kStdoutFile, request.stdout_offset(), kChunkBytes);
  const auto err =
      folders.read_output(name, native::kStderrFile, request.stderr_offset(), kChunkBytes);
  if (!out || !err) return core::failure(pb::Failure::INTERNAL, out ? err.error() : out.error());
  if (!out->has_value() && !serve.live && serve.request.expect_bytes()) {
    return core::failure(pb::Failure::OUTPUT_GONE,
                         "the output has been removed from its node, which keeps only the newest");
  }
  pb::Envelope answer;
  auto& output = *answer.mutable_output();
  output.set_stdout_bytes(out->value_or(""));
  output.set_stderr_bytes(err->value_or(""));
  output.set_more(std::max(output.stdout_bytes().size(), output.stderr_bytes().size()) ==
                  kChunkBytes);
  output.set_ended(!serve.live && !output.more());
  return answer;
}

class OutputActorImpl final : public OutputActor::base {
 public:
  OutputActorImpl(caf::actor_config& config, native::ContainerFolders folders, std::size_t keep,
                  NodeManager manager)
      : OutputActor::base(config),
        folders_(std::move(folders)),
        keep_(keep),
        manager_(std::move(manager)) {}

  behavior_type make_behavior() override {
    return {
        [this](const core::ServeOutput& serve) {
          send(manager_, OutputRead{serve, read_output(folders_, serve)});
        },
        [this](PruneOutput) {
          // Pruning lists every folder, so it runs once for each tenth of them that is added.
          if (added_++ % ((keep_ / 10) + 1) == 0) folders_.prune(keep_);
        },
    };
  }

 private:
  native::ContainerFolders folders_;
  std::size_t keep_;
  NodeManager manager_;
  std::size_t added_ = 0;
};

}  // namespace

OutputActor spawn_output_actor(caf::actor_system& system, native::ContainerFolders folders,
                               std::size_t keep_outputs, NodeManager manager) {
  return vital(system.spawn<OutputActorImpl, caf::detached>(std::move(folders), keep_outputs,
                                                            std::move(manager)));
}

}  // namespace berth::actors
