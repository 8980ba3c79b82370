#compdef tutti tutti-mpirun
# It asks the programs for their commands and flags.

local program=${${(Q)words[1]}/#\~\//$HOME/} line result=1
local -a typed=("${(@Q)words[2,CURRENT-1]}") candidates options

if [[ $PREFIX == --*=* ]]; then
  typed+=(${PREFIX%%=*})
  compset -P 1 '*='
fi
# As in --set data.train=FILE.
if compset -P 1 '*='; then
  _files
  return
fi
typed+=("$PREFIX")

if [[ $program == *-mpirun ]]; then
  # Lines such as "--gpus N" and "--dry-run ".
  options=("${(@f)$($program --help 2>/dev/null | sed -nE 's/^  (-., )?(--[a-z-]+ [^ ]*).*/\2/p')}")
  while [[ $typed[1] == -* ]] && (($#typed > 1)); do
    if ((${options[(I)${(b)typed[1]} ?*]})); then
      if (($#typed == 2)); then
        ((${options[(Ie)$typed[1] FILE]})) && _files
        return
      fi
      shift typed
    fi
    shift typed
  done
  if [[ $typed[1] == -* ]]; then
    candidates=(${options%% *})
    _describe option candidates
    return
  fi
  program=${TUTTI:-${program%-mpirun}}
fi

for line in ${(f)"$($program __complete "${typed[@]}" 2>/dev/null)"}; do
  if [[ $line == :files ]]; then
    _files && result=0
  else
    candidates+=(${${line%$'\t'}/$'\t'/:})
  fi
done
(($#candidates)) && _describe argument candidates && result=0
return result
