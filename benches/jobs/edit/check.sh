# shellcheck shell=bash
[[ $(bash tests/run.sh 2>&1) == "0 failed" ]] || fail "the tests still fail"
[[ $(bash -c 'source lib/size.sh; to_bytes 5G') == 5368709120 ]] || fail "the fix holds only for the tested size"
grep -qF run.sh "$RECORD/commands" || fail "the tests were not run"
