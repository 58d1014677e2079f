#compdef berth
# Completion for berth, which names the candidates itself.

local -a found typed=("${(@Q)words[2,CURRENT]}")
compset -P 1 '--*=' && typed[-1]=("${typed[-1]%%=*}" "${typed[-1]#*=}")
found=(${(f)"$(${~words[1]} --complete "${(@)typed}" 2>/dev/null)"})
case $found[1] in
  ('<file>') _files ;;
  ('<command>') _command_names -e ;;
  (*) compadd -a found ;;
esac
