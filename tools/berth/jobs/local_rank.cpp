#include "tools/berth/jobs/local_rank.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <span>

#include "base/amounts.hpp"
#include "core/spec/training.hpp"
#include "native/sys/files.hpp"

namespace berth::tools {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxScriptBytes = 1 << 20;
constexpr std::size_t kMaxScripts = 16;
constexpr std::array kLaunchers{"torchrun", "torch.distributed.", "accelerate launch"};
/// These start a process for each GPU themselves.
constexpr std::array kSpawners{"import lightning", "from lightning", "pytorch_lightning"};
constexpr std::array kNeedLocalRank{"LOCAL_RANK", "import accelerate", "from accelerate",
                                    "import transformers", "from transformers"};

bool mentions(const std::string& text, std::span<const char* const> words) {
  return std::ranges::any_of(words, [&](const char* word) { return text.find(word) != text.npos; });
}

/// The text of a command and of the scripts that it leads to.
class Scripts {
 public:
  Scripts(fs::path folder, const std::string& command) : folder_(std::move(folder)) {
    add_shell(command);
  }

  [[nodiscard]] const std::string& shell() const { return shell_; }
  [[nodiscard]] const std::string& python() const { return python_; }

 private:
  void add_shell(const std::string& text) {
    shell_ += text + '\n';
    constexpr const char* kBetweenWords = " \t\n;&|()'\"";
    for (std::size_t at = 0; (at = text.find_first_not_of(kBetweenWords, at)) != text.npos;) {
      const std::size_t end = text.find_first_of(kBetweenWords, at);
      add_file(folder_ / text.substr(at, end - at));
      at = end;
    }
  }

  void add_file(const fs::path& path) {
    std::error_code error;
    if (seen_.size() == kMaxScripts || fs::file_size(path, error) > kMaxScriptBytes ||
        !seen_.insert(path).second)
      return;
    const std::string text = native::read_file(path).value_or("");
    const std::string first_line = text.starts_with("#!") ? text.substr(0, text.find('\n')) : "";
    if (path.extension() == ".py" || first_line.find("python") != first_line.npos) {
      python_ += text + '\n';
    } else if (path.extension() == ".sh" || !first_line.empty()) {
      add_shell(text);
    }
  }

  fs::path folder_;
  std::set<fs::path> seen_;
  std::string shell_;
  std::string python_;
};

}  // namespace

std::optional<std::string> settle_local_rank(pb::JobSpec& spec) {
  if (spec.training().framework() != core::kPyTorch || spec.groups(0).name() != core::kChief)
    return std::nullopt;
  const pb::GroupSpec& chief = spec.groups(0);
  const auto& devices = chief.resources().devices();
  const auto gpus = std::ranges::find(devices, "gpu", &pb::DeviceRequest::kind);
  const auto sets_it = [](const std::string& entry) { return entry.starts_with("LOCAL_RANK="); };
  if (gpus == devices.end() || gpus->amount() <= kWhole ||
      std::ranges::any_of(spec.environment(), sets_it) ||
      std::ranges::any_of(chief.environment(), sets_it))
    return std::nullopt;
  const Scripts scripts(spec.working_dir(), fmt::to_string(fmt::join(chief.command(), " ")));
  if (scripts.python().empty() || mentions(scripts.shell(), kLaunchers) ||
      mentions(scripts.python(), kSpawners))
    return std::nullopt;
  const std::string remedy = fmt::format("for a process on each of its {} GPUs, use torchrun",
                                         format_amount(gpus->amount()));
  if (mentions(scripts.python(), kNeedLocalRank)) {
    spec.add_environment("LOCAL_RANK=0");
    return "each task runs the script once, with LOCAL_RANK=0; " + remedy;
  }
  if (std::ranges::count(spec.groups(), core::kWorker, &pb::GroupSpec::name) == 0)
    return std::nullopt;
  return "each task runs the script once, without LOCAL_RANK; " + remedy;
}

}  // namespace berth::tools
