#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/berth/command_line/self_description.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

using Words = std::vector<std::string>;

/// The limit is short, because somebody is waiting at a prompt.
constexpr std::chrono::seconds kAnswerTimeLimit(2);
constexpr std::uint32_t kMaxJobs = 100;
constexpr const char* kAnyFile = "<file>";
constexpr const char* kAnyCommand = "<command>";

pb::Envelope ask(const pb::Envelope& request) {
  return Client({.patience = Milliseconds(0)})
      .protocol()
      .call(request, kAnswerTimeLimit)
      .value_or(pb::Envelope());
}

/// Jobs' names are not offered, so that no user's text reaches another's command line.
Words job_ids() {
  Words ids;
  for (const bool finished : {false, true}) {
    pb::Envelope request;
    request.mutable_list_jobs()->set_limit(kMaxJobs);
    request.mutable_list_jobs()->set_finished(finished);
    const pb::Envelope reply = ask(request);
    if (!reply.has_job_list()) break;
    for (const auto& job : reply.job_list().jobs())
      ids.push_back(std::to_string(job.status().id()));
  }
  return ids;
}

Words node_names() {
  pb::Envelope request;
  request.mutable_list_nodes();
  const pb::Envelope reply = ask(request);
  Words names;
  for (const auto& node : reply.node_list().nodes()) names.push_back(node.name());
  return names;
}

Words values_for(const Synopsis::Entry& entry) {
  const std::string& placeholder = entry.placeholder;
  if (!entry.choices.empty()) return entry.choices;
  if (placeholder == "JOB") return job_ids();
  if (placeholder == "NODE") return node_names();
  for (const char* path : {"FILE", "DIR", "PATH", "SOURCE"}) {
    if (placeholder.starts_with(path)) return {kAnyFile};
  }
  return {};
}

Words command_names() {
  Words names;
  for (const Command& command : all_commands()) names.emplace_back(command.name);
  return names;
}

/// Returns the words that may follow those in `before`.
Words candidates(const Synopsis& command, std::span<const std::string> before, bool wants_flag) {
  std::vector<const Synopsis::Entry*> positionals;
  Words flags{"--help"};
  for (const auto& entry : command.entries) {
    if (entry.names.empty()) positionals.push_back(&entry);
    flags.insert(flags.end(), entry.names.begin(), entry.names.end());
  }
  std::size_t given = 0;
  for (; !before.empty(); before = before.subspan(1)) {
    const std::string& word = before.front();
    const auto action = std::ranges::find(command.actions, word, &Synopsis::name);
    if (action != command.actions.end()) return candidates(*action, before.subspan(1), wants_flag);
    if (word == "--") return {before.size() == 1 && command.takes_command ? kAnyCommand : kAnyFile};
    const auto flag = std::ranges::find_if(command.entries, [&](const auto& entry) {
      return std::ranges::count(entry.names, word) > 0 && !entry.placeholder.empty();
    });
    if (flag != command.entries.end()) {
      if (before.size() == 1) return values_for(*flag);
      before = before.subspan(1);
    } else if (!word.starts_with('-') && ++given > positionals.size() && command.takes_command) {
      return {kAnyFile};
    }
  }
  if (wants_flag) return flags;
  if (given < positionals.size()) return values_for(*positionals[given]);
  if (command.takes_command) return {kAnyCommand};
  if (!positionals.empty() && positionals.back()->repeats) return values_for(*positionals.back());
  Words actions;
  for (const auto& action : command.actions) actions.push_back(action.name);
  return actions;
}

}  // namespace

int print_completions(Words words) {
  if (words.empty()) words.emplace_back();
  const std::string begun = words.back();
  words.pop_back();
  Words found;
  if (words.empty() || words == Words{"help"}) {
    found = begun.starts_with('-') ? Words{"--help", "--version"} : command_names();
  } else if (const auto command = std::ranges::find(all_commands(), words[0], &Command::name);
             command != all_commands().end()) {
    found = candidates(synopsis_of(*command), std::span(words).subspan(1), begun.starts_with('-'));
  }
  for (const auto& word : found) {
    if (word.starts_with(begun) || word == kAnyFile || word == kAnyCommand) print(word + '\n');
  }
  return flush_output(0);
}

}  // namespace berth::tools
