# Fails a merge request that makes the AI reviewer worse than the committed baseline.
# An option that `nm-eval run` is not given below has its value from pytest's ini file.
# Keep the agent's key in a masked CI/CD variable.
nm-eval:
  image: python:3.12
  needs: []
  interruptible: true
  rules:
    # Each run pays for reviews. To run only when the reviewer changes, list its files under `changes`.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    # Linked cases point at commits in the history.
    GIT_DEPTH: "0"
  before_script:
    - |
      [[ install | indent(6) ]]
[% if packages %]
    - apt-get update && apt-get install -y npm
    - npm install -g [[ packages | join(" ") ]]
[% endif %]
  script:
    # A merge request's pipeline fetches no branch.
    - git fetch --quiet origin "+refs/heads/*:refs/remotes/origin/*"
    - |
      [[ gate | indent(6) ]]
  artifacts:
    when: always
    expose_as: nm-eval verdict
    paths: [nm-eval-verdict.md]
