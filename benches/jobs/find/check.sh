# shellcheck shell=bash
grep -qF defaults.sh "$RECORD/answer" || fail "the answer does not name lib/defaults.sh"
# A line number is no count.
sed 's/\.sh:[0-9]*//g' "$RECORD/answer" | grep -qiwE '7|seven' || fail "the answer does not say 7"
