#include "actors/node/messages.hpp"

namespace berth::actors {
namespace {

/// Of each stream in one answer. The client asks for more when it is ready, which is the
/// back-pressure.
constexpr std::size_t kChunkBytes = 256 * std::size_t{1024};

pb::Envelope read_output(const native::ContainerFolders& folders, const core::ServeOutput& serve) {
  const auto& request = serve.request;
  const std::string name = to_string(core::id_of(request.container()));
  const auto read = [&](const char* file, std::uint64_t offset) {
    return folders.read_output(name, native::session_file(request.session(), file), offset,
                               kChunkBytes);
  };
  // First, since it is written after the last of a session's output.
  const auto exit = request.session() == 0
                        ? std::nullopt
                        : native::parse_exit(read(native::kExitFile, 0).value_or("").value_or(""));
  const auto out = read(native::kStdoutFile, request.stdout_offset());
  const auto err = read(native::kStderrFile, request.stderr_offset());
  if (!out || !err) return core::failure(pb::Failure::INTERNAL, out ? err.error() : out.error());
  if (!out->has_value() && !serve.live && serve.request.expect_bytes()) {
    return core::failure(pb::Failure::OUTPUT_GONE,
                         "the output has been removed from its node, which keeps only the newest");
  }
  if (request.session() != 0 && serve.live && folders.lacks_session(name, request.session())) {
    return core::failure(pb::Failure::OUTPUT_GONE,
                         "there is no such session: it was hung up on, or 16 others have ended "
                         "after it");
  }
  pb::Envelope answer;
  auto& output = *answer.mutable_output();
  output.set_stdout_bytes(out->value_or(""));
  output.set_stderr_bytes(err->value_or(""));
  output.set_more(std::max(output.stdout_bytes().size(), output.stderr_bytes().size()) ==
                  kChunkBytes);
  output.set_ended((!serve.live || exit) && !output.more());
  if (exit && exit->code) output.set_exit_code(*exit->code);
  return answer;
}

class OutputActorImpl final : public OutputActor::base {
 public:
  OutputActorImpl(caf::actor_config& config, native::ContainerFolders folders, NodeManager manager)
      : OutputActor::base(config), folders_(std::move(folders)), manager_(std::move(manager)) {}

  behavior_type make_behavior() override {
    return {
        [this](const core::ServeOutput& serve) {
          send(manager_,
               Answered{serve.connection, serve.request_id, read_output(folders_, serve)});
        },
    };
  }

 private:
  native::ContainerFolders folders_;
  NodeManager manager_;
};

}  // namespace

OutputActor spawn_output_actor(caf::actor_system& system, native::ContainerFolders folders,
                               NodeManager manager) {
  return vital(
      system.spawn<OutputActorImpl, caf::detached>(std::move(folders), std::move(manager)));
}

}  // namespace berth::actors
