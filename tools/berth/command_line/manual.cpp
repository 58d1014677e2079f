#include "native/sys/files.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/berth/command_line/self_description.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr const char* kHead = R"roff(.TH BERTH 1 "" "Berth )roff" BERTH_VERSION R"roff(" "Berth"
.nh
.ad l
.SH NAME
berth \- run jobs on GPUs and FPGAs, each on its own devices only
.SH SYNOPSIS
.B berth
.I COMMAND
.RI [ OPTION ...]
.SH DESCRIPTION
Berth queues jobs, gives each the devices that it asks for, and has the kernel deny it all others.
A job runs as the user who submitted it, by default in the same folder and environment.
.B berth
.I COMMAND
.B \-\-help
prints a command's part of this page, and \fBberth \-\-manual\fP its source.
.SH COMMANDS
)roff";

constexpr const char* kTail = R"roff(.SH ENVIRONMENT
.TP
.B BERTH_ADDRESS
The cluster: a socket's path, or HOST:PORT.
By default it is the caller's own cluster of \fBberth up\fP, or else the host's.
.TP
.B BERTH_CERTIFICATE
The caller's certificate, for HOST:PORT.
The default is \fI~/.config/berth/certificate.pem\fP.
.PP
A job sees \fBBERTH_JOB_ID\fP, \fBBERTH_TASK_INDEX\fP, \fBBERTH_DEVICE_PATHS\fP,
\fBBERTH_RESOURCES\fP and its vendor's variable, such as \fBCUDA_VISIBLE_DEVICES\fP.
.SH EXIT STATUS
0 on success, 1 on failure, and 2 for a faulty command line.
Commands that wait for a job exit as it did, or with 125 if it has no exit code.
.SH FILES
.TP
.I /var/lib/berth/berth.sock
The socket of the host's cluster.
.SH SEE ALSO
.BR berth\-scheduler (8),
.BR berth\-node (8),
.BR recover\-inspect (8),
and the pages in \fIshare/doc/berth\fP.
)roff";

std::string roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char c : text) {
    if (c == '\\') {
      escaped += "\\e";
    } else if (c == '-') {
      escaped += "\\-";
    } else if (c == '\'') {
      escaped += "\\(aq";
    } else {
      escaped += c;
    }
  }
  return escaped;
}

void print_usage(const std::string& path, const Synopsis& command) {
  std::string arguments;
  if (std::ranges::any_of(command.entries, [](const auto& entry) { return !entry.names.empty(); }))
    arguments += " [OPTION...]";
  for (const auto& entry : command.entries) {
    if (entry.names.empty())
      arguments += entry.required ? ' ' + entry.placeholder : " [" + entry.placeholder + ']';
  }
  if (command.takes_command) arguments += " -- COMMAND [ARGUMENT...]";
  print(fmt::format(".SS \"{}\"\n{}.\n", roff(path + arguments), roff(command.summary)));
  for (const auto& entry : command.entries) {
    const std::string names = fmt::to_string(fmt::join(entry.names, ", "));
    print(fmt::format(".TP\n\\fB{}\\fP{}\\fI{}\\fP\n{}\n", roff(names), names.empty() ? "" : " ",
                      roff(entry.placeholder), roff(entry.help)));
  }
}

void print_actions(const std::string& path, const Synopsis& command) {
  for (const auto& action : command.actions) {
    print_usage(path + ' ' + action.name, action);
    print_actions(path + ' ' + action.name, action);
  }
}

}  // namespace

int print_manual() {
  print(kHead);
  for (const Command& command : all_commands()) {
    const Synopsis synopsis = synopsis_of(command);
    print_usage("berth " + synopsis.name, synopsis);
    print(".PP\n.EX\n");
    for (const auto line : native::split(command.examples, '\n')) print(roff(line) + '\n');
    print(".EE\n.nh\n");  // .EE turns hyphenation back on.
    print_actions("berth " + synopsis.name, synopsis);
  }
  print(kTail);
  return flush_output(0);
}

}  // namespace berth::tools
