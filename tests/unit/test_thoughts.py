"""The marks around a thought, as the templates of well-known families show them."""

import pytest

from inferenceguard_filters.engines.thoughts import marks_for

CHATML = "<|im_end|>\n<|im_start|>assistant\n"
QWEN = f"Hello{CHATML}<think>\nPondering\n</think>\n\nReplying<|im_end|>\n"
R1 = "Hello<|Assistant|>Replying"


@pytest.mark.parametrize(
    ("prompt", "sample", "parsed", "written"),
    [
        pytest.param(CHATML, QWEN, ("\nHm.\n", "\n\nYes"), "<think>\nHm.\n</think>\n\nYes", id="space-passed-on"),
        pytest.param(CHATML, QWEN, ("Hm.", "Yes"), "<think>\nHm.\n</think>\n\nYes", id="space-dropped"),
        pytest.param(CHATML, QWEN, ("\nHm", ""), "<think>\nHm", id="still-thinking"),
        pytest.param(f"{CHATML}<think>\n", QWEN, ("Hm.\n", "Yes"), "Hm.\n</think>\n\nYes", id="opened-by-the-prompt"),
        pytest.param(
            "Hi<|assistant|>",
            "Hello<|assistant|>\n<think>Pondering</think>\nReplying",
            ("Hm.", "Yes"),
            "\n<think>Hm.</think>\nYes",
            id="space-before-the-mark",
        ),
        pytest.param(
            "<|turn>model\n",
            "<|turn>model\n<|channel>thought\nPondering\n<channel|>Replying",
            ("Hm.", "Yes"),
            "<|channel>thought\nHm.\n<channel|>Yes",
            id="other-marks",
        ),
        pytest.param("<|Assistant|><think>\n", R1, ("Hm.\n", "\n\nYes"), "Hm.\n</think>\n\nYes", id="never-shown"),
        pytest.param("<|Assistant|>", R1, ("\nHm", ""), "<think>\nHm", id="never-shown-nor-opened"),
    ],
)
def test_the_output_is_restored(prompt, sample, parsed, written):
    assert marks_for(prompt, sample, knows_usual=True).around(*parsed) == written


@pytest.mark.parametrize(
    ("prompt", "sample", "knows_usual"),
    [
        pytest.param(
            "<|start|>assistant",
            "<|start|>assistant<|channel|>analysis<|message|>Pondering<|end|>"
            "<|start|>assistant<|channel|>final<|message|>Replying",
            True,
            id="headers",
        ),
        pytest.param("<|Assistant|>", R1, False, id="no-sign-of-any-marks"),
        pytest.param(f"{CHATML}<think>\n\n</think>\n\n", QWEN, True, id="the-prompt-has-closed-it"),
        pytest.param("<|Assistant|></think>", R1, True, id="the-prompt-has-closed-it-unshown"),
    ],
)
def test_marks_are_not_guessed(prompt, sample, knows_usual):
    assert marks_for(prompt, sample, knows_usual=knows_usual) is None
