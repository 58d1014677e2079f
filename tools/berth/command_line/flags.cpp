#include "tools/berth/command_line/flags.hpp"

#include <algorithm>

#include "tools/common/command_line.hpp"

namespace berth::tools {

struct Flags::Parser {
  CLI::App app{"Berth runs jobs on GPUs and FPGAs, each on its own devices only.", "berth"};
  std::vector<std::string> words;
  std::vector<std::string>* command = nullptr;
  std::optional<Synopsis> synopsis;  ///< If set, `then` only fills it in.

  Flags add(const Command& described) {
    return {*this, *app.add_subcommand(described.name, described.summary)
                        ->footer(std::string("Examples:\n") + described.examples)};
  }

  std::optional<int> parse() {
    std::vector<const char*> arguments{"berth"};
    for (const auto& word : words) arguments.push_back(word.c_str());
    app.require_subcommand(0, 1);
    return tools::parse(app, static_cast<int>(arguments.size()), arguments.data());
  }
};

namespace {

constexpr const char* kOverview = R"(Examples:
  berth up --demo-gpus 4             start a cluster on this machine
  berth run --gpu 1 -- nvidia-smi    run a command on a GPU of its own
  berth submit --gpu 0.25 --array 0-499 -- ./simulate
  berth jobs

BERTH_ADDRESS, a socket's path or HOST:PORT, selects the cluster. 'berth COMMAND --help' tells more.)";

/// The parser does not know of the job's command, so it would leave that out.
class JobUsage final : public CLI::Formatter {
 public:
  std::string make_usage(const CLI::App* app, std::string) const override {
    const auto is_positional = [](const CLI::Option* option) { return option->get_positional(); };
    std::string arguments;
    for (const auto* option : app->get_options(is_positional))
      arguments += option->get_name() + ' ';
    return fmt::format("Usage: berth {} [OPTIONS] {}-- COMMAND [ARGUMENT...]\n", app->get_name(),
                       arguments);
  }
};

const Command* find_command(const std::string& name) {
  const auto found = std::ranges::find(all_commands(), name, &Command::name);
  return found == all_commands().end() ? nullptr : &*found;
}

Synopsis describe(const CLI::App& app) {
  Synopsis synopsis{app.get_name(), app.get_description()};
  for (const auto* option : app.get_options()) {
    if (option == app.get_help_ptr()) continue;
    Synopsis::Entry entry{{}, "", option->get_description(), option->get_required()};
    for (const auto& name : option->get_snames()) entry.names.push_back('-' + name);
    for (const auto& name : option->get_lnames()) entry.names.push_back("--" + name);
    const std::string type = option->get_type_name();
    if (option->get_expected_min() > 0) entry.placeholder = type.substr(0, type.find(':'));
    if (option->get_positional()) entry.placeholder = option->get_name();
    entry.repeats = option->get_items_expected_max() > 1;
    if (const auto list = type.find(":{"); list != std::string::npos)  // TYPE:{A,B}
      entry.choices = CLI::detail::split(type.substr(list + 2, type.find('}') - list - 2), ',');
    synopsis.entries.push_back(std::move(entry));
  }
  for (const auto* action : app.get_subcommands({})) synopsis.actions.push_back(describe(*action));
  return synopsis;
}

bool has_flag(const Synopsis& command, const std::string& word) {
  const std::string name = word.substr(0, word.find('='));
  return word.starts_with("--") && std::ranges::any_of(command.entries, [&](const auto& entry) {
           return std::ranges::count(entry.names, name) > 0;
         });
}

std::string unknown_flag(const Synopsis& command, const std::string& word) {
  if (has_flag(synopsis_of(*find_command("submit")), word))
    return fmt::format("{} is a flag of 'berth submit', not of 'berth {}'", word, command.name);
  std::vector<std::string> flags{"--help"};
  for (const auto& entry : command.entries)
    std::ranges::copy(entry.names, std::back_inserter(flags));
  return fmt::format("'berth {}' has no flag {}; the nearest is {}", command.name, word,
                     nearest(word.substr(0, word.find('=')), flags));
}

/// Handles a command line that names no command.
int show_overview(std::vector<std::string> words) {
  Flags::Parser parser{.words = std::move(words)};
  parser.app.footer(kOverview);
  for (const Command& command : all_commands()) parser.add(command);
  if (!parser.words.empty()) {
    const auto done = parser.parse();
    return done ? *done : complain("name a command; see 'berth --help'", kExitUsage);
  }
  std::fputs(parser.app.help().c_str(), stderr);
  return kExitUsage;
}

}  // namespace

Flag Flag::required() {
  return Flag(option_->required());
}

Flag Flag::not_empty() {
  return Flag(option_->check(tools::not_empty()));
}

Flag Flag::one_of(const std::vector<std::string>& words) {
  return Flag(option_->check(CLI::IsMember(words)));
}

Flag Flag::excludes(Flag other) {
  return Flag(option_->excludes(other.option_));
}

Flag Flag::joined() {
  return Flag(option_->join(','));
}

/// Whatever looks like a number has to be an id.
Flag Flag::names_job() {
  const auto check = [](std::string& text) {
    return text.find_first_not_of("-0123456789") == std::string::npos ? count(1, UINT64_MAX)(text)
                                                                      : std::string();
  };
  return Flag(option_->check(CLI::Validator(check, "")));
}

Flag Flags::option(const std::string& names, std::string& into, const std::string& placeholder,
                   const std::string& help) {
  return Flag(app_->add_option(names, into, help)->type_name(placeholder));
}

Flag Flags::option(const std::string& names, std::optional<std::string>& into,
                   const std::string& placeholder, const std::string& help) {
  return Flag(app_->add_option(names, into, help)->type_name(placeholder));
}

Flag Flags::option(const std::string& names, std::vector<std::string>& into,
                   const std::string& placeholder, const std::string& help) {
  auto* option = app_->add_option(names, into, help)->type_name(placeholder);
  return Flag(option->get_positional() ? option : option->allow_extra_args(false));
}

Flag Flags::number(const std::string& names, std::optional<std::uint32_t>& into,
                   std::uint32_t least, std::uint32_t most, const std::string& help) {
  return Flag(app_->add_option(names, into, help)->transform(count(least, most))->type_name("N"));
}

Flag Flags::flag(const std::string& names, bool& into, const std::string& help) {
  return Flag(app_->add_flag(names, into, help));
}

Flag Flags::flag(const std::string& names, std::optional<std::string>& into,
                 const std::string& help) {
  return Flag(app_->add_flag_callback(
      names, [&into] { into = "true"; }, help));
}

void Flags::command(std::vector<std::string>& into) {
  app_->prefix_command()->formatter(std::make_shared<JobUsage>());
  parser_->command = &into;
}

Flags Flags::action(const std::string& name, const std::string& summary) {
  app_->require_subcommand(0, 1);
  return {*parser_, *app_->add_subcommand(name, summary)};
}

void Flags::require_action() {
  app_->require_subcommand(1);
}

std::string Flags::chosen_action() const {
  return app_->get_subcommands().empty() ? "" : app_->get_subcommands().front()->get_name();
}

/// The job's command is kept from the parser, which would read flags and lists into it.
std::optional<int> Flags::take_command() const {
  auto& words = parser_->words;
  const auto dashes = std::ranges::find(words, "--");
  const bool has_dashes = dashes != words.end();
  parser_->command->assign(dashes + (has_dashes ? 1 : 0), words.end());
  words.erase(dashes, words.end());
  if (const auto done = parser_->parse()) return done;
  const auto left = app_->remaining();
  if (left.empty()) return std::nullopt;
  const Synopsis own = describe(*app_);
  if (left.front().starts_with('-')) return complain(unknown_flag(own, left.front()), kExitUsage);
  if (has_dashes) {
    return complain(fmt::format("'{}' stands before '--', where only flags may", left.front()),
                    kExitUsage);
  }
  for (const auto& word : left) {
    if (has_flag(own, word))
      tell(fmt::format("{} goes to {}; Berth's own flags come before the command", word,
                       left.front()));
  }
  *parser_->command = left;
  return std::nullopt;
}

int Flags::then(const std::function<int()>& run) {
  if (parser_->synopsis) {
    parser_->synopsis = describe(*app_);
    parser_->synopsis->takes_command = parser_->command != nullptr;
    return 0;
  }
  const auto done = parser_->command != nullptr ? take_command() : parser_->parse();
  return done ? *done : flush_output(run());
}

Synopsis synopsis_of(const Command& command) {
  Flags::Parser parser{.synopsis = Synopsis()};
  Flags flags = parser.add(command);
  command.run(flags);
  return parser.synopsis.value_or(Synopsis());
}

int run_command_line(std::vector<std::string> words) {
  if (!words.empty() && words[0] == "help") {
    words = words.size() > 1 && find_command(words[1]) != nullptr
                ? std::vector<std::string>{words[1], "--help"}
                : std::vector<std::string>{"--help"};
  }
  if (words.empty() || words[0].starts_with('-')) return show_overview(std::move(words));
  const Command* command = find_command(words[0]);
  if (command == nullptr) {
    std::vector<std::string> names;
    for (const Command& known : all_commands()) names.emplace_back(known.name);
    return complain(fmt::format("there is no command '{}'; did you mean '{}'? See 'berth --help'",
                                words[0], nearest(words[0], names)),
                    kExitUsage);
  }
  Flags::Parser parser{.words = std::move(words)};
  Flags flags = parser.add(*command);
  return command->run(flags);
}

}  // namespace berth::tools
