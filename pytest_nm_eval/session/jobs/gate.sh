set -e
cd [[ project ]]
# The corpus and the baseline are the target branch's, so that a change cannot edit them to pass.
git restore --source="refs/remotes/origin/$[[ target ]]" -- [[ corpus ]] [[ baseline ]]
store=$(mktemp -d)
set -- --store="$store" --corpus=[[ corpus ]] --baseline=[[ baseline ]] --cases=labeled
status=0
nm-eval run "$@" [[ reviewer ]]--stop-early --max-cost=[[ max_cost ]] -n 4 || status=$?
nm-eval gate "$@" --markdown > "$store/verdict.md" || status=$?
test -s "$store/verdict.md" || echo "The gate failed with no verdict; see the job's log." > "$store/verdict.md"
tee [[ summary ]] < "$store/verdict.md"
exit "$status"
