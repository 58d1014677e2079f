#include <algorithm>
#include <functional>

#include "config/job_draft.hpp"
#include "tools/berth/commands.hpp"
#include "tools/berth/train_flags.hpp"
#include "tools/common/command_line.hpp"

namespace berth::tools {
namespace {

constexpr std::uint32_t kMaxLocalNodes = 64;
constexpr std::uint32_t kMaxStandIns = 256;

/// Whatever looks like a number has to be an id.
CLI::Validator job_name() {
  return {[](std::string& text) {
            return text.find_first_not_of("-0123456789") == std::string::npos
                       ? count(1, UINT64_MAX)(text)
                       : std::string();
          },
          ""};
}

/// The parser does not know of the job's command, so it would leave that out.
class JobUsage final : public CLI::Formatter {
 public:
  std::string make_usage(const CLI::App* app, std::string) const override {
    return fmt::format("Usage: berth {} [OPTIONS] -- COMMAND [ARGUMENT...]\n", app->get_name());
  }
};

class CommandLine {
 public:
  CommandLine() {
    app_.footer(R"(Examples:
  berth up --demo-gpus 4             start a cluster on this machine
  berth run --gpu 1 -- nvidia-smi    run a command on a GPU of its own
  berth submit --gpu 0.25 --array 0-499 -- ./simulate
  berth jobs

BERTH_ADDRESS, a socket's path or HOST:PORT, selects the cluster. 'berth COMMAND --help' tells more.)");
    app_.require_subcommand(0, 1);
    add_cluster_commands();
    add_starting_commands();
    add_job_commands();
    add_listings();
    add_admin_commands();
    add_cert_commands();
  }

  int run(int argc, char** argv) {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.empty()) {
      std::fputs(app_.help().c_str(), stderr);
      return kExitUsage;
    }
    if (words[0] == "help") {
      print(
          (words.size() > 1 && actions_.contains(words[1]) ? app_.get_subcommand(words[1]) : &app_)
              ->help());
      return 0;
    }
    if (!words[0].starts_with('-') && !actions_.contains(words[0])) {
      std::vector<std::string> names;
      names.reserve(actions_.size());
      for (const auto& [name, action] : actions_) names.push_back(name);
      return complain(fmt::format("there is no command '{}'; did you mean '{}'? See 'berth --help'",
                                  words[0], core::nearest(words[0], names)),
                      kExitUsage);
    }
    // The job's command is kept from the parser, which would read flags and lists into it.
    if (const auto dashes = std::ranges::find(words, "--");
        dashes != words.end() &&
        (words[0] == "run" || words[0] == "submit" || words[0] == "train")) {
      job_.command.assign(dashes + 1, words.end());
      argc = static_cast<int>(dashes - words.begin()) + 1;
      has_dashes_ = true;
    }
    if (const auto done = parse(app_, argc, argv)) return *done;
    if (app_.get_subcommands().empty())
      return complain("name a command; see 'berth --help'", kExitUsage);
    return flush_output(actions_.at(app_.get_subcommands().front()->get_name())());
  }

 private:
  CLI::App& add(const std::string& name, const std::string& summary, const std::string& examples,
                std::function<int()> action) {
    actions_[name] = std::move(action);
    return *app_.add_subcommand(name, summary)->footer("Examples:\n" + examples);
  }

  void add_job_id(CLI::App& command) {
    command.add_option("JOB", jobs_, "The job's id, or its name")
        ->required()
        ->expected(1)
        ->check(job_name())
        ->type_name("");
  }

  /// Runs the action on the jobs that were named. With `own`, a name means only the caller's.
  std::function<int()> on_jobs(bool own, std::function<int()> action,
                               int exit_code = kExitFailure) {
    return [this, own, exit_code, action = std::move(action)] {
      for (const auto& job : jobs_) {
        const auto id = find_job(job, own);
        if (!id) return exit_code;
        ids_.push_back(id_ = *id);
      }
      return action();
    };
  }

  /// `names` may be several, with commas.
  static CLI::Option* add_setting(CLI::App& command, const std::string& names,
                                  const config::JobSetting& setting,
                                  std::optional<std::string>& text) {
    if (setting.placeholder.empty())
      return command.add_flag_callback(
          names, [&text] { text = "true"; }, std::string(setting.help));
    return command.add_option(names, text, std::string(setting.help))
        ->type_name(std::string(setting.placeholder));
  }

  static std::string flag_for(std::string_view key) {
    std::string flag = "--" + std::string(key);
    std::ranges::replace(flag, '_', '-');
    return flag;
  }

  void add_json(CLI::App& command) { command.add_flag("--json", json_, "Print JSON"); }

  void add_cluster_commands() {
    auto& up = add("up", "Start a cluster on this machine, or restart its dead daemons",
                   "  sudo berth up                  on the machine's real devices\n"
                   "  sudo berth up --demo-gpus 8    on stand-ins that the kernel really guards\n"
                   "  berth up --dir /srv/lab        restart whatever is dead there",
                   [this] { return cluster_up(up_); });
    auto& down = add("down", "Cancel a local cluster's jobs and stop it; its history stays",
                     "  sudo berth down\n  berth down --dir /srv/lab",
                     [this] { return cluster_down(up_.dir); });
    for (auto* command : {&up, &down}) {
      command
          ->add_option(
              "--dir", up_.dir,
              "The cluster's folder (default: /var/lib/berth for root, else ~/.local/state/berth)")
          ->type_name("DIR");
    }
    up.add_option("--nodes", up_.nodes, "Node managers, which divide the real devices (default 1)")
        ->transform(count(1, kMaxLocalNodes))
        ->type_name("N");
    up.add_option(
          "--cpus", up_.cpus,
          "CPUs that each node offers (default: the machine's, and at least one for each stand-in)")
        ->type_name("N");
    up.add_option("--demo-gpus", up_.demo_gpus,
                  "Stand-in GPUs on each node, in place of real devices")
        ->transform(count(0, kMaxStandIns))
        ->type_name("N");
    up.add_option("--demo-fpgas", up_.demo_fpgas, "Stand-in FPGAs on each node")
        ->transform(count(0, kMaxStandIns))
        ->type_name("N");
  }

  void add_job_options(CLI::App& command) {
    for (const auto& setting : config::job_settings()) {
      if ((setting.scope == config::JobSetting::Scope::tasks || setting.key == "gang") &&
          command.get_name() == "run")
        continue;
      if ((setting.key == "array" || setting.key == "max_running" || setting.key == "gang") &&
          command.get_name() == "train")
        continue;
      auto* option = add_setting(command, flag_for(setting.key), setting,
                                 job_.settings[std::string(setting.key)]);
      if (setting.key.starts_with("after_")) option->join(',');
    }
    const auto repeatable = [&](const char* flag, std::vector<std::string>& into,
                                const char* help) {
      return command.add_option(flag, into, help)->allow_extra_args(false);
    };
    repeatable("--device", job_.devices, "Devices of another kind")->type_name("KIND=X");
    repeatable("--resource", job_.counted, "A counted resource that the cluster declares")
        ->type_name("NAME=N");
    repeatable("--mount", job_.mounts,
               "In an image: a file or folder of the node, read-only unless :rw")
        ->type_name("SOURCE[:TARGET][:rw]");
    repeatable("--copy", job_.copies,
               "Run in a folder of its own, with a copy of this file or folder")
        ->type_name("PATH[:NAME]");
    repeatable("-e,--env", job_.variables, "Set a variable, over the inherited environment")
        ->type_name("NAME=VALUE");
    command.add_option("-f,--file", job_.file, "Read the job from a YAML file; flags override it")
        ->type_name("FILE");
    command.add_flag("--queue-anyway", job_.queue_anyway,
                     "Queue the job even if no known node could hold it");
    command.prefix_command()->formatter(std::make_shared<JobUsage>());
  }

  [[nodiscard]] bool has_flag(const std::string& command, const std::string& word) const {
    return word.starts_with("--") && app_.get_subcommand(command)->get_option_no_throw(
                                         word.substr(0, word.find('='))) != nullptr;
  }

  [[nodiscard]] std::string unknown_flag(const std::string& command,
                                         const std::string& word) const {
    if (has_flag("submit", word))
      return fmt::format("{} is a flag of 'berth submit', not of 'berth {}'", word, command);
    std::vector<std::string> flags;
    for (const auto* option : app_.get_subcommand(command)->get_options())
      flags.push_back(option->get_name());
    return fmt::format("'berth {}' has no flag {}; the nearest is {}", command, word,
                       core::nearest(word.substr(0, word.find('=')), flags));
  }

  /// Takes the words that the parser left as the job's command, if no `--` set that apart.
  int with_command(const std::string& name, int (*action)(const JobOptions&)) {
    if (const auto left = app_.get_subcommand(name)->remaining(); !left.empty()) {
      if (left.front().starts_with('-'))
        return complain(unknown_flag(name, left.front()), kExitUsage);
      if (has_dashes_) {
        return complain(fmt::format("'{}' stands before '--', where only flags may", left.front()),
                        kExitUsage);
      }
      for (const auto& word : left) {
        if (has_flag(name, word))
          tell(fmt::format("{} goes to {}; Berth's own flags come before the command", word,
                           left.front()));
      }
      job_.command = left;
    }
    job_.json = json_;
    return action(job_);
  }

  void add_starting_commands() {
    add_job_options(add("run", "Run a command, show its output and exit as it does",
                        "  berth run --gpu 1 -- python train.py\n"
                        "  berth run --gpu 0.25 --memory 4G --time-limit 10m -- ./infer\n\n"
                        "Ctrl-C is passed on to the job; a second one kills it.",
                        [this] { return with_command("run", run_job); }));
    auto& submit = add("submit", "Queue a job and print its id",
                       "  id=$(berth submit --gpu 2 --retries 1 -- python train.py)\n"
                       "  berth submit --gpu 1 --array 0-499 -- sh -c './work $BERTH_TASK_INDEX'\n"
                       "  berth submit -f job.yaml --dry-run",
                       [this] { return with_command("submit", submit_job); });
    auto& train = add(
        "train", "Queue a distributed training job, and print its id",
        "  berth train --framework pytorch --num_workers 4 --gpu 2 --wait -- torchrun train.py\n"
        "  berth train --num_workers 3 --num_ps 1 --worker_resources memory=8G,vcores=4,gpu=1 \\\n"
        "    --tensorboard --worker_launch_cmd 'python train.py --out %checkpoint_path%'\n"
        "  berth train -f submarine-job.yaml --dry-run",
        [this] {
          job_.training = std::move(train_);
          return with_command("train", submit_job);
        });
    for (const auto& setting : train_settings()) {
      const std::string own = "--" + std::string(setting.key);
      add_setting(train, own == flag_for(setting.key) ? own : own + ',' + flag_for(setting.key),
                  setting, train_.settings[std::string(setting.key)]);
    }
    train
        .add_option("--localization", train_.localizations,
                    "A file to stage or, with an absolute LOCAL, to mount")
        ->allow_extra_args(false)
        ->type_name("PATH:LOCAL[:rw]");
    train
        .add_option("--quicklink", train_.quicklinks,
                    "A link for 'berth show', such as Notebook=http://chief-0:8888")
        ->allow_extra_args(false)
        ->type_name("LABEL=URL");
    train.add_option("--conf", train_.confs, "Ignored, with a warning")
        ->allow_extra_args(false)
        ->type_name("KEY=VALUE");
    for (auto* command : {&submit, &train}) {
      add_job_options(*command);
      command->add_flag("--dry-run", job_.dry_run,
                        "Check the job and print it as understood; needs no cluster");
      add_json(*command);
    }
    auto& rerun = add("rerun", "Queue a job again as it was submitted, and print the new id",
                      "  berth rerun 12\n  berth rerun --wait mnist",
                      on_jobs(true, [this] { return rerun_job(id_, job_.wait); }));
    add_job_id(rerun);
    for (auto* command : {&submit, &train, &rerun})
      command->add_flag("--wait", job_.wait, "Then wait for it, and exit as it does");
  }

  void add_job_commands() {
    add_job_id(add("wait", "Wait for a job to end, and exit as it did",
                   "  berth wait 12 && echo done",
                   on_jobs(
                       false, [this] { return wait_for_job(id_); }, kExitNoJobCode)));

    auto& cancel = add("cancel", "Stop jobs: SIGTERM, the grace period, then a kill",
                       "  berth cancel 12\n  berth cancel --kill 12 13",
                       on_jobs(true, [this] { return cancel_jobs(ids_, kill_); }));
    auto& hold = add("hold", "Start no more of a job's tasks until 'berth release'",
                     "  berth hold 12 13", on_jobs(true, [this] { return hold_jobs(ids_); }));
    for (auto* command : {&cancel, &hold}) {
      command->add_option("JOB", jobs_, "Their ids, or names")
          ->required()
          ->check(job_name())
          ->type_name("");
    }
    cancel.add_flag("--kill", kill_, "Skip the grace period");

    auto& logs = add("logs", "Print a job's standard output and standard error",
                     "  berth logs 12\n  berth logs -f 12\n  berth logs --task 7 13",
                     on_jobs(false, [this] { return print_logs(id_, logs_); }));
    add_job_id(logs);
    logs.add_flag("-f,--follow", logs_.follow, "Go on until the job ends");
    logs.add_option("--task", logs_.task, "Only this task: an index, or a name such as worker-1")
        ->check(not_empty())
        ->type_name("TASK");
    logs.add_flag(
        "--prefix", logs_.prefix,
        "Begin each line with its task's name, and follow all at once, as for training jobs");
    logs.add_option("--stage", logs_.stage, "Only this stage or role")
        ->check(not_empty())
        ->type_name("NAME");

    auto& show = add("show", "Show a job and its tasks", "  berth show 12\n  berth show 12 --json",
                     on_jobs(false, [this] { return show_job(id_, json_); }));
    auto& why = add("why", "Say why a job waits, or why it ended as it did", "  berth why 12",
                    on_jobs(false, [this] { return explain_job(id_, json_); }));
    for (auto* command : {&show, &why}) {
      add_job_id(*command);
      add_json(*command);
    }
  }

  void add_listings() {
    auto& jobs = add("jobs", "List the unfinished jobs and the latest finished ones",
                     "  berth jobs\n  berth jobs --all --json",
                     [this] { return list_jobs(all_, word_, json_); });
    jobs.add_flag("-a,--all", all_, "List the whole history");
    jobs.add_option("--name", word_, "Only the jobs of this name")
        ->check(not_empty())
        ->type_name("NAME");
    add_json(jobs);
    auto& endpoints = add("endpoints", "List the names, hosts and ports of training jobs' tasks",
                          "  berth endpoints\n  berth endpoints mnist\n  berth endpoints --name "
                          "worker-0.mnist.$USER.berth",
                          on_jobs(false, [this] { return list_endpoints(id_, word_, json_); }));
    auto* job = endpoints.add_option("JOB", jobs_, "Only this job's")
                    ->expected(1)
                    ->check(job_name())
                    ->type_name("");
    endpoints.add_option("--name", word_, "Only what this name resolves to")
        ->check(not_empty())
        ->excludes(job)
        ->type_name("NAME");
    add_json(endpoints);
    add_json(add("nodes", "List the nodes", "  berth nodes\n  berth nodes --json",
                 [this] { return list_nodes(json_); }));
    add_json(add("devices", "List the devices and their owners",
                 "  berth devices\n  berth devices --json",
                 [this] { return list_devices(json_); }));
    add_json(add("queues", "List the queues: what they hold, and what they are entitled to",
                 "  berth queues", [this] { return list_queues(json_); }));
    auto& usage = add("usage", "List the device-hours of each user and queue",
                      "  berth usage\n  berth usage --by user --json",
                      [this] { return list_usage(word_, json_); });
    usage.add_option("--by", word_, "Add up by user or by queue")
        ->check(CLI::IsMember({"user", "queue"}))
        ->type_name("");
    add_json(usage);
    add("resources", "Inside a job: print its devices as a Spark discovery script does",
        "  berth resources gpu", [this] { return print_resources(word_); })
        .add_option("KIND", word_, "Such as gpu")
        ->required()
        ->type_name("");
    auto& topology =
        add("topology", "Show how a node's devices are linked", "  berth topology node-1",
            [this] { return show_topology(node_.node, json_); });
    topology.add_option("NODE", node_.node, "The node")->required()->type_name("");
    add_json(topology);
  }

  void add_admin_commands() {
    auto& drain = add("drain", "Give a node or a device no new work; what runs there goes on",
                      "  berth drain node-3 --reason 'kernel upgrade' --wait\n"
                      "  berth drain node-3 --device gpu5 --reason 'fan noise'",
                      [this] { return drain_node(node_); });
    auto& resume = add("resume", "Put a node or a device back in service, after a drain or a fault",
                       "  berth resume node-3\n  berth resume node-3 --device gpu5",
                       [this] { return resume_node(node_); });
    auto& remove = add("remove-node", "Forget a node that is offline for good",
                       "  berth remove-node node-3", [this] { return remove_node(node_); });
    auto& label = add("label", "Set or list a node's attributes, which --constraint tests",
                      "  berth label node-3 rack=r2 network=infiniband\n  berth label node-3 "
                      "network-     remove one\n  berth label node-3",
                      [this] { return label_node(node_.node, words_); });
    for (auto* command : {&drain, &resume, &remove, &label}) {
      command->add_option("NODE", node_.node, "The node")->required()->type_name("");
    }
    for (auto* command : {&drain, &resume}) {
      command->add_option("--device", node_.device, "Only this device")
          ->type_name("ID")
          ->check(not_empty());
    }
    label.add_option("KEY=VALUE", words_, "The labels to set; KEY- removes one")->type_name("");
    add("reload", "Make the scheduler read its configuration again; a bad one changes nothing",
        "  berth reload", reload_configuration);
    drain.add_option("--reason", node_.reason, "Shown in listings, and to those who wait")
        ->type_name("TEXT");
    drain.add_flag("--wait", node_.wait, "Return only when nothing runs there any more");
    remove.add_flag("--force", node_.force, "Declare its containers lost now");

    add("backup", "Copy the running scheduler's store to a new folder on its host",
        "  berth backup /srv/backups/berth-$(date +%F)", [this] { return back_up(folder_); })
        .add_option("DIR", folder_, "The folder to create")
        ->required()
        ->type_name("");
    auto& release =
        add("release", "Let held jobs go on; after a restore, although they may have run",
            "  berth release 12 13\n  berth release --all",
            on_jobs(true, [this] { return release_jobs(ids_, all_, node_.force); }));
    release.add_option("JOB", jobs_, "Their ids, or names")->check(job_name())->type_name("");
    release.add_flag("--all", all_, "Every job that a restore holds");
    release.add_flag("--force", node_.force, "Although some node has yet to say what it runs");
  }

  int run_cert_command() {
    const std::string name = app_.get_subcommand("cert")->get_subcommands().front()->get_name();
    if (name == "init") return create_authority(cert_);
    if (name == "list") return list_certificates(cert_, json_);
    if (name == "revoke") return revoke_certificates(cert_);
    cert_.role = name;
    return issue_certificate(cert_);
  }

  void add_cert_commands() {
    auto& cert =
        add("cert", "Issue and revoke the certificates that other hosts need",
            "  berth cert init\n  berth cert node gpu-7\n  berth cert user $USER --valid 365d\n"
            "  berth cert revoke node gpu-7",
            [this] { return run_cert_command(); });
    cert.require_subcommand(1);
    const auto add_action = [&](const std::string& name, const std::string& summary) {
      auto* action = cert.add_subcommand(name, summary);
      action
          ->add_option("--dir", cert_.dir,
                       "The authority's folder (default: 'authority' in the default cluster's)")
          ->type_name("DIR");
      if (name != "list" && name != "revoke") {
        action
            ->add_option("--valid", cert_.valid,
                         "How long the certificate lasts (default and most: 3650d)")
            ->type_name("TIME");
      }
      return action;
    };
    add_action("init", "Create the authority, and the scheduler's certificate");
    for (const auto& [role, summary] : std::vector<std::pair<std::string, std::string>>{
             {"node", "Issue a node's certificate"},
             {"user", "Issue a certificate for the account of this name"},
             {"admin", "The same, with an admin's rights"},
             {"scheduler", "Replace the scheduler's certificate in the authority's folder"}}) {
      auto* action = add_action(role, summary);
      if (role != "scheduler") action->add_option("NAME", cert_.name)->required()->type_name("");
      action->add_option("-o,--out", cert_.out, "The file to create (default: NAME.pem)")
          ->type_name("FILE");
    }
    auto* revoke = add_action("revoke", "Shut out every certificate issued so far to a name");
    revoke->add_option("ROLE", cert_.role)
        ->required()
        ->check(CLI::IsMember({"node", "user", "admin"}))
        ->type_name("");
    revoke->add_option("NAME", cert_.name)->required()->type_name("");
    add_json(*add_action("list", "List the certificates"));
  }

  CLI::App app_{"Berth runs jobs on GPUs and FPGAs, each on its own devices only.", "berth"};
  std::map<std::string, std::function<int()>> actions_;
  UpOptions up_;
  JobOptions job_;
  TrainOptions train_;
  std::vector<std::string> jobs_;
  LogOptions logs_;
  NodeOptions node_;
  CertOptions cert_;
  std::string folder_;
  std::string word_;
  std::vector<std::string> words_;
  std::uint64_t id_ = 0;
  std::vector<std::uint64_t> ids_;
  bool has_dashes_ = false;
  bool json_ = false;
  bool all_ = false;
  bool kill_ = false;
};

}  // namespace
}  // namespace berth::tools

int main(int argc, char** argv) {
  return berth::tools::CommandLine().run(argc, argv);
}
