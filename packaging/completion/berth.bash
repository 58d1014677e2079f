# shellcheck shell=bash
# Completion for berth, which names the candidates itself.

_berth() {
  local words
  # Not COMP_WORDS, which splits at '=' and ':'.
  read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
  [[ ${COMP_LINE:COMP_POINT-1:1} != ' ' ]] || words+=('')
  if [[ ${words[-1]} == --*=* ]]; then
    words=("${words[@]:0:${#words[@]}-1}" "${words[-1]%%=*}" "${words[-1]#*=}")
  fi
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" --complete "${words[@]:1}" 2>/dev/null)
  case ${COMPREPLY[0]-} in
    '<file>') COMPREPLY=() && compopt -o default 2>/dev/null ;;
    '<command>') mapfile -t COMPREPLY < <(compgen -c -- "$2") ;;
  esac
  return 0
}

complete -F _berth berth
