"""The limits on input. docs/limits.md lists them."""

MIB = 1024 * 1024

ANSWER_CHARACTERS = 4 * MIB
ANSWER_NESTING = 64
ANSWER_JSON_FRAGMENTS = 1_000
FINDINGS_PER_REVIEW = 1_000
GOLD_PER_CASE = 1_000
JUDGED_PAIRS = 2_000
REPEATS = 1_000
TEXT_CHARACTERS = 4_000
OUTPUT_BYTES = 64 * MIB
PATCH_BYTES = 16 * MIB
PROMPT_BYTES = 1 * MIB
FILE_BYTES = 16 * MIB
LINE_BYTES = 32 * MIB
# The longest diff that goes into the prompt of an agent that could read it from a file.
PROMPT_DIFF_CHARACTERS = 200_000
# The diff and the changed files in the one request of the `openai` agent, and its response.
PROMPT_CODE_CHARACTERS = 400_000
RESPONSE_BYTES = 8 * MIB
