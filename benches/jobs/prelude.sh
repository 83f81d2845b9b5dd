# shellcheck shell=bash
# Runs before each check.sh, in the folder that the agent worked in. $MODE is live or replay. The folder
# $RECORD holds the last `answer`, the shell `commands` that were asked for, and the tools' `output`.
fail() {
    echo "$1"
    exit 1
}
