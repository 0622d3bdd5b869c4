"""A review's steps, cut to the room that the page has for them."""

from typing import NamedTuple

from pytest_nm_eval.model.transcript import Step, Transcript

# What one step's markup takes, and the least of its text that is worth showing.
_STEP_OVERHEAD = 150
_LEAST_TEXT = 100
_FILES_SHOWN = 12


class Steps(NamedTuple):
    shown: list[Step]
    # Whether the page has cut them, which is more than the store did.
    is_cut: bool
    transcript: Transcript


def steps_within(transcript: Transcript, characters: int) -> Steps:
    """The first steps and the start of each text. Short texts leave their room to long ones."""
    steps = transcript.steps[: max(characters // (_STEP_OVERHEAD + _LEAST_TEXT), 1)]
    room, share = characters - _STEP_OVERHEAD * len(steps), characters
    lengths = sorted(len(text) for step in steps for text in (step.text, step.output))
    for done, length in enumerate(lengths):
        if length > (share := max(room // (len(lengths) - done), _LEAST_TEXT // 2)):
            break
        room -= length
    shown = [
        step.model_copy(
            update={
                "text": shortened(step.text, share),
                "output": shortened(step.output, share),
                "files": step.files[:_FILES_SHOWN],
            }
        )
        for step in steps
    ]
    return Steps(shown, tuple(shown) != transcript.steps, transcript)


def shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[:characters].rstrip() + " [...]"
