from haulout.plan.core.reasons import MESSAGE_LENGTH, Why, describe

WAITS = Why("Waits", "It waits for {what}", "Be patient")


def test_subjects_with_one_reason_share_a_clause():
    reasons = [(name, WAITS(what="a slot")) for name in "edcba"] + [("", WAITS(what="{not a field}"))]
    assert (
        describe(reasons)
        == "a, b, c and 2 more: It waits for a slot. Be patient. It waits for {not a field}. Be patient."
    )


def test_a_message_is_bounded_whatever_it_is_given():
    message = describe((f"n{index}", WAITS(what=str(index) * 9000)) for index in range(100))
    assert len(message) <= MESSAGE_LENGTH
    assert message.endswith("… Be patient. There are other reasons too (95 more).")
