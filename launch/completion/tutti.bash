#!/usr/bin/env bash
# Completion for tutti and tutti-mpirun. It asks the programs for their commands and flags.

# Sets COMPREPLY, given the program and its arguments up to the one being typed.
_tutti_ask() {
  local line
  while IFS= read -r line; do
    if [[ $line == :files ]]; then
      compopt -o default 2>/dev/null
    else
      COMPREPLY+=("${line%%$'\t'*}")
    fi
  done < <("$1" __complete "${@:2}" 2>/dev/null)
}

_tutti() {
  local program=${COMP_WORDS[0]/#\~\//$HOME/} words=() word options
  COMPREPLY=()
  # Bash makes three words of --flag=value and of key=value.
  for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
    [[ $word == = ]] || words+=("$word")
  done
  [[ ${COMP_WORDS[COMP_CWORD]} != = ]] || words+=('')

  if [[ $program == *-mpirun ]]; then
    # Lines such as "--gpus N" and "--dry-run ".
    options=$("$program" --help 2>/dev/null | sed -nE 's/^  (-., )?(--[a-z-]+ [^ ]*).*/\2/p')
    while [[ ${words[0]} == -* ]] && ((${#words[@]} > 1)); do
      if [[ $options == *"${words[0]} "[A-Z\']* ]]; then
        if ((${#words[@]} == 2)); then
          [[ $options != *"${words[0]} FILE"* ]] || compopt -o default 2>/dev/null
          return 0
        fi
        words=("${words[@]:1}")
      fi
      words=("${words[@]:1}")
    done
    if [[ ${words[0]} == -* ]]; then
      mapfile -t COMPREPLY < <(compgen -W "$(cut -d' ' -f1 <<<"$options")" -- "${words[0]}")
      return 0
    fi
    program=${TUTTI:-${program%-mpirun}}
  fi
  _tutti_ask "$program" "${words[@]}"
}

complete -F _tutti tutti tutti-mpirun
