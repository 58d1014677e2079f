#compdef berth
# Completion for berth, which names the candidates itself.

local -a found
found=(${(f)"$(${~words[1]} --complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
case $found[1] in
  ('<file>') _files ;;
  ('<command>') _command_names -e ;;
  (*) compadd -a found ;;
esac
