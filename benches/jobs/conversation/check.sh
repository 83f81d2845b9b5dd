# shellcheck shell=bash
grep -qiw heron "$RECORD/answer" || fail "the last answer does not name the release"
grep -qiwE '30|thirty' "$RECORD/answer" || fail "the last answer does not say 30 days"
