#include "tools/berth/jobs/submission.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <span>

#include "client/process_limits.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/surroundings.hpp"
#include "native/sys/files.hpp"
#include "net/digest.hpp"
#include "tools/berth/jobs/local_rank.hpp"
#include "tools/berth/jobs/train_flags.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

namespace fs = std::filesystem;

/// Splits each NAME=VALUE of a repeatable flag.
template <class Take>
Expected<> apply_pairs(const char* flag, const std::vector<std::string>& pairs, Take take) {
  for (const auto& pair : pairs) {
    const auto equals = pair.find('=');
    if (equals == std::string::npos) return fail("{}: '{}' has no '='", flag, pair);
    if (const auto taken = take(pair.substr(0, equals), pair.substr(equals + 1)); !taken) {
      return fail("{}: {}", flag, taken.error().message);
    }
  }
  return {};
}

/// Refuses two flags that set the same amount.
Expected<> check_no_overlap(const JobOptions& options) {
  for (const auto& [key, text] : options.settings) {
    const auto same_kind = [prefix = key + '='](const std::string& pair) {
      return pair.starts_with(prefix);
    };
    if (text && std::ranges::any_of(options.devices, same_kind))
      return fail("--{0} and --device {0} are both given", key);
  }
  if (options.training && options.training->settings.at("worker_resources")) {
    for (const char* key : {"gpu", "fpga", "cpu", "memory"}) {
      if (options.settings.at(key))
        return fail("--{} and --worker_resources are both given; use one or the other", key);
    }
  }
  return {};
}

Expected<> apply_flags(const JobOptions& options, config::JobDraft& draft) {
  for (auto [key, text] : options.settings) {
    if (!text) continue;
    std::error_code ignored;
    if (key == "working_dir") text = fs::absolute(*text, ignored).lexically_normal();
    if (key == "bitstream") text = config::resolve_bitstream(*text, ".");
    if (key == "image") text = config::resolve_image(*text, ".");
    if (const auto set = draft.set(key, *text); !set)
      return fail("{}: {}", flag_for(key), set.error().message);
  }
  if (auto apart = check_no_overlap(options); !apart) return apart;
  for (const auto& mount : options.mounts) {
    if (const auto added = draft.surroundings().add_mount(mount, "."); !added)
      return fail("--mount: {}", added.error().message);
  }
  for (const auto& file : options.copies) {
    if (const auto added = draft.surroundings().add_file(file, "."); !added)
      return fail("--copy: {}", added.error().message);
  }
  // A task in an image inherits nothing.
  if (const char* term = std::getenv("TERM"); term != nullptr && options.console.terminal)
    draft.set_variable("TERM", term);
  if (!options.command.empty()) draft.set_command(options.command);
  return apply_pairs("--device", options.devices,
                     std::bind_front(&config::JobDraft::set_devices, &draft))
      .and_then([&] {
        return apply_pairs("--resource", options.counted,
                           std::bind_front(&config::GroupDraft::set_counted, &draft.tasks()));
      })
      .and_then([&] {
        if (options.training) return apply_train_flags(*options.training, options.variables, draft);
        return apply_pairs("--env", options.variables,
                           std::bind_front(&config::JobDraft::set_variable, &draft));
      });
}

/// Lets the scheduler find a card that holds the image under any name. The file need only be on the
/// node, which hashes it itself.
void hash_bitstreams(pb::JobSpec& spec) {
  std::map<std::string, std::string> known;
  for (auto* shape : core::shapes_of(spec)) {
    for (auto& request : *shape->mutable_devices()) {
      const std::string& file = request.bitstream();
      std::error_code error;
      if (!file.starts_with('/') ||
          std::cmp_greater(fs::file_size(file, error), net::kMaxBitstreamBytes))
        continue;
      if (!known.contains(file)) known[file] = net::sha256_of_file(file).value_or("");
      request.set_bitstream_sha256(known[file]);
    }
  }
}

/// Reads the files that a job stages, each once however many of its groups get it.
class Stager {
 public:
  explicit Stager(pb::Submit& request) : request_(request) {}

  Expected<> add(const pb::Staging& staging, std::uint32_t group) {
    std::error_code error;
    if (!fs::is_directory(staging.source(), error))
      return add_file(staging.source(), staging.target(), group);
    for (fs::recursive_directory_iterator entry(staging.source(), error), end;
         !error && entry != end; entry.increment(error)) {
      if (std::error_code unknown; entry->is_directory(unknown) && !entry->is_symlink(unknown))
        continue;
      if (auto added = add_file(
              entry->path(), staging.target() / entry->path().lexically_relative(staging.source()),
              group);
          !added)
        return added;
    }
    if (error) return fail("cannot stage {}: {}", staging.source(), error.message());
    return {};
  }

 private:
  Expected<> add_file(const std::string& source, const std::string& path, std::uint32_t group) {
    if (const auto known = positions_.find({source, path}); known != positions_.end()) {
      auto& groups = *request_.mutable_files(known->second)->mutable_groups();
      if (*groups.rbegin() != group) groups.Add(group);
      return {};
    }
    struct stat info {};
    if (::stat(source.c_str(), &info) != 0) return native::cannot("stage", source);
    if (!S_ISREG(info.st_mode)) return fail("cannot stage {}: it is not a plain file", source);
    bytes_ += info.st_size;
    if (bytes_ > core::kMaxStagedBytes || request_.files_size() == core::kMaxStagedFiles) {
      return fail(
          "cannot stage {}: a job stages at most {} in {} files; put larger data on a shared file "
          "system or in an image",
          source, format_size(core::kMaxStagedBytes), core::kMaxStagedFiles);
    }
    return native::read_file(source).map([&](std::string content) {
      positions_[{source, path}] = request_.files_size();
      pb::StagedFile& file = *request_.add_files();
      file.set_path(path);
      file.set_content(std::move(content));
      file.set_executable((info.st_mode & S_IXUSR) != 0);
      file.add_groups(group);
    });
  }

  pb::Submit& request_;
  std::map<std::pair<std::string, std::string>, int> positions_;
  std::int64_t bytes_ = 0;
};

Expected<pb::Submit> with_files(pb::Submit request) {
  Stager stager(request);
  for (int group = 0; group < request.spec().groups_size(); ++group) {
    for (const auto& staging : request.spec().groups(group).files()) {
      if (const auto added = stager.add(staging, static_cast<std::uint32_t>(group)); !added)
        return tl::unexpected(added.error());
    }
  }
  return core::check_staged_files(request.files()).map([&] { return std::move(request); });
}

/// Warns of each setting that cannot be honoured. One that the job needs stops a real submission.
Expected<> check_support(const config::JobDraft& draft, bool dry_run) {
  std::string needed;
  for (const auto& setting : draft.unsupported()) {
    if (setting.needed && !dry_run && needed.empty()) {
      needed = setting.text;
    } else {
      tell("warning: " + setting.text);
    }
  }
  return needed.empty() ? Expected<>() : tl::unexpected(needed);
}

/// Whether the value of -f or --copy has Berth itself read standard input.
bool names_input(std::string_view value) {
  const std::string_view path = value.substr(0, value.rfind(':'));
  return path == "/dev/stdin" || path == "/dev/fd/0" || path == "/proc/self/fd/0";
}

/// The kind of file that standard input is, or 0 if Berth reads it itself or it has nothing for
/// this command. A file that has been read from is somebody else's, such as a loop's that submits
/// each line.
mode_t kind_of_input(const JobOptions& options) {
  struct stat input {};
  if (::fstat(STDIN_FILENO, &input) != 0 ||
      (::fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY || names_input(options.file) ||
      std::ranges::any_of(options.copies, names_input))
    return 0;
  if (S_ISREG(input.st_mode) && (input.st_size == 0 || ::lseek(STDIN_FILENO, 0, SEEK_CUR) != 0))
    return 0;
  return input.st_mode & S_IFMT;
}

bool is_stream(mode_t kind) {
  return kind == S_IFIFO || kind == S_IFSOCK;
}

/// Whether it is a shell or an interpreter that is given no program, and so reads one.
bool reads_its_program(const std::vector<std::string>& command) {
  constexpr std::array<std::string_view, 16> kInterpreters{
      "sh",     "bash", "dash", "zsh",  "ksh",   "csh", "tcsh", "fish",
      "python", "perl", "ruby", "node", "julia", "lua", "php",  "tclsh"};
  if (command.empty()) return false;
  std::string name = fs::path(command.front()).filename();
  name.erase(name.find_last_not_of("0123456789.") + 1);
  if (std::ranges::count(kInterpreters, name) == 0) return false;
  for (const std::string& word : std::span(command).subspan(1)) {
    if (word == "-" || word == "/dev/stdin" || (word == "-s" && name.ends_with("sh"))) return true;
    // These letters bring no program, such as in `bash -eux` or `python -u`.
    if (!word.starts_with('-') || word.find_first_not_of("eilux", 1) != std::string::npos)
      return false;
  }
  return true;
}

}  // namespace

std::string with_remedy(const client::Error& error) {
  if (error.code != pb::Failure::NEVER_FITS) return error.message;
  return error.message + " (--queue-anyway queues it for a node that has yet to join)";
}

Expected<> check_no_input(const JobOptions& options) {
  const mode_t kind = kind_of_input(options);
  if (kind == S_IFREG) {
    return fail(
        "standard input comes from a file, but a queued job gets no input; use 'berth run', "
        "redirect "
        "inside the job, as in: -- sh -c 'COMMAND <FILE', or add </dev/null if it needs none");
  }
  if (!is_stream(kind) || !reads_its_program(options.command)) return {};
  return fail(
      "{} would read its program from standard input, but a queued job gets no input; use 'berth "
      "run', or give the program as a file or an argument",
      options.command.front());
}

bool has_unread_input(const JobOptions& options) {
  int waiting = 0;
  return is_stream(kind_of_input(options)) && ::ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 &&
         waiting > 0;
}

Expected<pb::Submit> prepare(const JobOptions& options, config::JobDraft& draft) {
  if (options.command.empty() && options.file.empty() && !options.training) {
    return fail(
        "the job has no command; give it after '--', as in: berth run --gpu 1 -- nvidia-smi");
  }
  std::error_code error;
  const fs::path here = fs::current_path(error);
  if (error) return fail("cannot tell the current folder: {}", error.message());
  const mode_t mask = ::umask(0);
  ::umask(mask);
  draft.set_umask(mask);
  draft.inherit_environment(environ);
  return draft.set("working_dir", here.string())
      .and_then([&] {
        return options.file.empty() ? Expected<>() : config::read_job_file(options.file, draft);
      })
      .and_then([&] { return apply_flags(options, draft); })
      .and_then([&] { return draft.finish(); })
      .and_then([&](pb::JobSpec spec) {
        for (const auto& notice : draft.notices()) tell(notice);
        if (const auto notice = settle_local_rank(spec)) tell(*notice);
        hash_bitstreams(spec);
        client::pass_on_limits(spec);
        pb::Submit request;
        *request.mutable_spec() = std::move(spec);
        request.set_queue_anyway(options.queue_anyway);
        return check_support(draft, options.dry_run).and_then([&] {
          return with_files(std::move(request));
        });
      });
}

}  // namespace berth::tools
