# Fails a pull request that makes the AI reviewer worse than the committed baseline.
# An option that `nm-eval run` is not given below has its value from pytest's ini file.
name: nm-eval

on:
  # Each run pays for reviews. To run only when the reviewer changes, list its files under `paths`.
  pull_request:

permissions:
  contents: read

concurrency:
  group: nm-eval-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          # All branches with their history, since linked cases point at its commits.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install pytest-nm-eval
        env:
          NM_EVAL_SOURCE: ${{ vars.NM_EVAL_SOURCE }}
        run: |
          [[ install | indent(10) ]]
[% if packages %]
      - name: Install the agents
        run: npm install -g [[ packages | join(" ") ]]
[% endif %]
      - name: Review the labeled cases
[% if keys %]
        env:
[% for key in keys %]
          [[ key ]]: ${{ secrets.[[ key ]] }}
[% endfor %]
[% else %]
        # Install your agent in a step above, and give it its key here, under `env`.
[% endif %]
        run: |
          [[ gate | indent(10) ]]
