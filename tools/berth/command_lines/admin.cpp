#include "tools/berth/command_lines.hpp"

namespace berth::tools {
namespace {

void add_node(Flags& flags, std::string& node) {
  flags.option("NODE", node, "", "The node").required();
}

void add_node_or_device(Flags& flags, NodeOptions& options) {
  add_node(flags, options.node);
  flags.option("--device", options.device, "ID", "Only this device").not_empty();
}

int drain(Flags& flags) {
  NodeOptions options;
  add_node_or_device(flags, options);
  flags.option("--reason", options.reason, "TEXT", "Shown in listings, and to those who wait");
  flags.flag("--wait", options.wait, "Return only when nothing runs there any more");
  return flags.then([&] { return drain_node(options); });
}

int resume(Flags& flags) {
  NodeOptions options;
  add_node_or_device(flags, options);
  return flags.then([&] { return resume_node(options); });
}

int remove(Flags& flags) {
  NodeOptions options;
  add_node(flags, options.node);
  flags.flag("--force", options.force, "Declare its containers lost now");
  return flags.then([&] { return remove_node(options); });
}

int label(Flags& flags) {
  std::string node;
  std::vector<std::string> changes;
  add_node(flags, node);
  flags.option("KEY=VALUE", changes, "", "The labels to set; KEY- removes one");
  return flags.then([&] { return label_node(node, changes); });
}

int reload(Flags& flags) {
  return flags.then(reload_configuration);
}

int backup(Flags& flags) {
  std::string folder;
  flags.option("DIR", folder, "", "The folder to create").required();
  return flags.then([&] { return back_up(folder); });
}

int release(Flags& flags) {
  std::vector<std::string> jobs;
  bool all = false;
  bool force = false;
  flags.option("JOB", jobs, "", "Their ids, or names").names_job();
  flags.flag("--all", all, "Every job that a restore holds");
  flags.flag("--force", force, "Although some node has yet to say what it runs");
  return flags.then([&] {
    const auto ids = find_jobs(jobs);
    return ids ? release_jobs(*ids, all, force) : 1;
  });
}

int cert(Flags& flags) {
  CertOptions options;
  bool json = false;
  const auto add_action = [&](const std::string& name, const std::string& summary) {
    Flags action = flags.action(name, summary);
    action.option("--dir", options.dir, "DIR",
                  "The authority's folder (default: 'authority' in the default cluster's)");
    if (name != "list" && name != "revoke") {
      action.option("--valid", options.valid, "TIME",
                    "How long the certificate lasts (default and most: 3650d)");
    }
    return action;
  };
  add_action("init", "Create the authority, and the scheduler's certificate");
  for (const auto& [role, summary] : std::vector<std::pair<std::string, std::string>>{
           {"node", "Issue a node's certificate"},
           {"user", "Issue a certificate for the account of this name"},
           {"admin", "The same, with an admin's rights"},
           {"scheduler", "Replace the scheduler's certificate in the authority's folder"}}) {
    Flags action = add_action(role, summary);
    if (role != "scheduler") action.option("NAME", options.name, "", "Whom it is for").required();
    action.option("-o,--out", options.out, "FILE", "The file to create (default: NAME.pem)");
  }
  Flags revoke = add_action("revoke", "Shut out every certificate issued so far to a name");
  revoke.option("ROLE", options.role, "", "node, user or admin")
      .required()
      .one_of({"node", "user", "admin"});
  revoke.option("NAME", options.name, "", "Whom they were issued to").required();
  add_action("list", "List the certificates").json(json);
  flags.require_action();
  return flags.then([&] {
    const std::string action = flags.chosen_action();
    if (action == "init") return create_authority(options);
    if (action == "list") return list_certificates(options, json);
    if (action == "revoke") return revoke_certificates(options);
    options.role = action;
    return issue_certificate(options);
  });
}

int token(Flags& flags) {
  TokenOptions options;
  std::string id;
  for (Flags making : {flags, flags.action("create", "Make one, which is also the default")}) {
    making.option("--name", options.name, "TEXT", "What it is for, as listings show it");
    making.option("--valid", options.valid, "TIME", "How long it lasts (default 30d, most 3650d)");
    making.flag("--url", options.url, "Print a link that opens the web page signed in");
    making.json(options.json);
  }
  flags.action("list", "List your tokens or, for an admin, everyone's").json(options.json);
  flags.action("revoke", "End a token now")
      .option("ID", id, "", "As 'berth token list' shows it")
      .required();
  return flags.then([&] {
    const std::string action = flags.chosen_action();
    if (action == "list") return list_tokens(options.json);
    return action == "revoke" ? revoke_token(id) : create_token(options);
  });
}

}  // namespace

std::vector<Command> admin_commands() {
  return {
      {"drain", "Give a node or a device no new work; what runs there goes on",
       "  berth drain node-3 --reason 'kernel upgrade' --wait\n"
       "  berth drain node-3 --device gpu5 --reason 'fan noise'",
       drain},
      {"resume", "Put a node or a device back in service, after a drain or a fault",
       "  berth resume node-3\n  berth resume node-3 --device gpu5", resume},
      {"remove-node", "Forget a node that is offline for good", "  berth remove-node node-3",
       remove},
      {"label", "Set or list a node's attributes, which --constraint tests",
       "  berth label node-3 rack=r2 network=infiniband\n"
       "  berth label node-3 network-     remove one\n  berth label node-3",
       label},
      {"reload", "Make the scheduler read its configuration again; a bad one changes nothing",
       "  berth reload", reload},
      {"backup", "Copy the running scheduler's store to a new folder on its host",
       "  berth backup /srv/backups/berth-$(date +%F)", backup},
      {"release", "Let held jobs go on; after a restore, although they may have run",
       "  berth release 12 13\n  berth release --all", release},
      {"cert", "Issue and revoke the certificates that other hosts need",
       "  berth cert init\n  berth cert node gpu-7\n  berth cert user $USER --valid 365d\n"
       "  berth cert revoke node gpu-7",
       cert},
      {"token", "Make, list and revoke the tokens that the web page and the HTTP API need",
       "  berth token --url\n  berth token --name nightly --valid 365d\n  berth token list\n"
       "  berth token revoke 3f9c0a51d2e7",
       token},
  };
}

}  // namespace berth::tools
