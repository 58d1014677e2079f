# shellcheck shell=bash
# Shared by before-cut and after-cut. What clients were told and what jobs did is noted on the host,
# in /run/share/witness, so that the check rests neither on Berth's books nor on the cut disk.

readonly cluster=/var/tmp/cluster
export BERTH_ADDRESS=$cluster/berth.sock
mkdir -p /run/share/witness/starts
cd /run/share/witness || exit

fail() {
  echo "FAILED: $*"
  tail -n 30 "$cluster"/*.log
  exit 1
}
set -E
trap 'fail "line $LINENO: $BASH_COMMAND"' ERR

# eventually WHAT COMMAND...
eventually() {
  local deadline=$((SECONDS + 120))
  until "${@:2}"; do
    [[ $SECONDS -lt $deadline ]] || fail "waited in vain until $1"
    sleep 0.2
  done
}

# submit NAME SCRIPT FLAG...: sets $id, and notes it in NAME.id. Each start of the job leaves a file
# starts/NAME.ATTEMPT.RANDOM.
submit() {
  id=$(berth submit --name "$1" "${@:3}" -- sh -c \
    "read -r random </proc/sys/kernel/random/uuid; : >starts/$1.\$BERTH_ATTEMPT.\$random; $2")
  echo "$id" >"$1.id"
}

has_started() {
  compgen -G "starts/$1.*" >/dev/null
}
