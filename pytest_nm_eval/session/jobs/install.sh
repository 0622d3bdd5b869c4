[% if source %]
python -m pip install "${NM_EVAL_SOURCE:-[[ source ]]}"
[% else %]
python -m pip install "${NM_EVAL_SOURCE:?set this CI variable to git+URL of pytest-nm-eval}"
[% endif %]
