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
  std::optional<ExitRecord> exit;
  if (const auto file =
          request.session() == 0 ? std::nullopt : read(native::kExitFile, 0).value_or(std::nullopt))
    exit = native::parse_exit(file->bytes);
  auto out = read(native::kStdoutFile, request.stdout_offset());
  auto err = read(native::kStderrFile, request.stderr_offset());
  if (!out || !err)
    return core::failure(pb::Failure::INTERNAL, out ? err.error().message : out.error().message);
  if (!out->has_value() && !serve.live && serve.request.expect_bytes()) {
    return core::failure(pb::Failure::OUTPUT_GONE,
                         "the output has been removed from its node, which keeps only the newest");
  }
  if (request.session() != 0 && serve.live && folders.lacks_session(name, request.session())) {
    return core::failure(pb::Failure::OUTPUT_GONE,
                         "there is no such session: it was hung up on, or 16 others have ended "
                         "after it");
  }
  auto out_piece = std::move(*out).value_or(native::OutputPiece());
  auto err_piece = std::move(*err).value_or(native::OutputPiece());
  const std::uint64_t skipped = out_piece.skipped + err_piece.skipped;
  if (skipped > 0 && !request.skip_cuts()) {
    return core::failure(
        pb::Failure::OUTPUT_GONE,
        fmt::format("the next {} bytes of the output were not kept on its node", skipped));
  }
  const std::uint64_t given = skipped + out_piece.bytes.size() + err_piece.bytes.size();
  const std::uint64_t reached = request.stdout_offset() + request.stderr_offset() + given;
  const bool is_short = !serve.live && reached < request.expected_bytes();
  if (is_short && given == 0) {
    return core::failure(pb::Failure::OUTPUT_GONE,
                         fmt::format("the last {} bytes of the output are missing on its node, as "
                                     "after a power cut",
                                     request.expected_bytes() - reached));
  }

  pb::Envelope answer;
  auto& output = *answer.mutable_output();
  output.set_stdout_skipped(out_piece.skipped);
  output.set_stderr_skipped(err_piece.skipped);
  output.set_stdout_bytes(std::move(out_piece.bytes));
  output.set_stderr_bytes(std::move(err_piece.bytes));
  output.set_more(out_piece.more || err_piece.more || is_short);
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
