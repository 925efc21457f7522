import pytest

from nightgate_core.runtime.failures import without_internals


@pytest.mark.parametrize(
    ("message", "plain"),
    [
        (
            "assertion failed: [Input Gr\\303\\266\\303\\237e isn\\'t set]\n\t [[{{node Assert}}]]",
            "Input Größe isn't set",
        ),
        (
            "2 root error(s) found.\n  (0) INVALID_ARGUMENT: {{function_node __inference_f_9}} "
            "indices[0] = 9 is not in [0, 3)\n\t [[{{node gather}}]]\n  (1) CANCELLED: stopped",
            "indices[0] = 9 is not in [0, 3)",
        ),
        (
            "assertion failed: [Too large:] [[1 2]]\n\t [[{{node check/Assert}}]]",
            "Too large: [1 2]",
        ),
        ("Input 'x' holds [[1], [2]].", "Input 'x' holds [[1], [2]]."),
    ],
)
def test_a_caller_sees_the_cause_and_not_the_graph(message, plain):
    assert without_internals(message) == plain
