# shellcheck shell=bash
for program in df lsblk; do
    grep -qw "$program" "$RECORD/commands" || fail "$program was not run"
done
grep -q '[0-9]%' "$RECORD/output" || fail "df printed no table"
# A script cannot know this machine's disks.
[[ $MODE == live ]] || exit 0

# "1.8T" stands for "1.8 TB" and "1.8 TiB" too.
sizes() {
    grep -oE '[0-9]+([.,][0-9]+)? ?[KMGTP](i?B|i)?\b' "$1" | tr -d ' iB' | tr , . | sort -u
}
[[ $(comm -12 <(sizes "$RECORD/answer") <(sizes "$RECORD/output")) ]] ||
    fail "the answer has no size that the commands printed"
