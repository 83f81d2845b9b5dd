# shellcheck shell=bash
# Kills a session's commands once Inboard is gone, however it went.
# Input: "KEY SID" when a command starts and "KEY" when it is over; it ends when Inboard does.
# $1 is the environment entry that marks sandboxed commands.
trap '' HUP INT TERM
sessions=()
marked=
while read -r key sid; do
  if [[ $key == marked ]]; then
    marked=1
  elif [[ $sid ]]; then
    sessions[key]=$sid
  else
    unset 'sessions[key]'
  fi
done

for signal in TERM KILL; do
  victims=()
  if ((${#sessions[@]})); then
    victims=("${sessions[@]/#/-}")
    # A session can hold more groups than its first: timeout(1) makes one.
    for stat in /proc/[0-9]*/stat; do
      read -r line <"$stat" || continue
      read -r _ _ group sid _ <<<"${line##*) }"
      [[ " ${sessions[*]} " == *" $sid "* ]] && victims+=("-$group")
    done
  fi
  if [[ $marked ]]; then
    while read -r file; do
      victims+=("${file//[^0-9]/}")
    done < <(grep -lzxF -- "$1" /proc/[0-9]*/environ)
  fi
  ((${#victims[@]})) || break
  kill -s "$signal" -- "${victims[@]}"
  [[ $signal == TERM ]] && sleep 0.2
done
