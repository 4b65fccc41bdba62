# shellcheck shell=sh
# The reward file decides, not the exit status of the tests. Full marks pass: `reward` if there is
# one, else every reward, is 1 or more. It is read with only sh and tr, which any image has.
if [ -e /logs/verifier/reward.json ]; then
  rewards=$(tr -d ' \t\r\n{}' </logs/verifier/reward.json | tr ',' '\n')
elif [ -e /logs/verifier/reward.txt ]; then
  rewards=$(tr -d ' \t\r' </logs/verifier/reward.txt)
else
  rewards=
fi
set -f
for reward in $rewards; do
  case $reward in '"reward":'*) rewards=$reward ;; esac
done
failure=
[ -n "$rewards" ] || failure='<failure message="the tests wrote no reward"/>'
for reward in $rewards; do
  case ${reward##*:} in
    true) ;;
    *[!0-9.eE+]* | [!1-9]* | '') failure='<failure message="the reward is less than 1"/>' ;;
  esac
done
echo "reward: ${rewards:-none}"
echo "<testsuite><testcase name=\"reward\">$failure</testcase></testsuite>" >"$VERIDIFF_JUNIT"
[ -z "$failure" ]
