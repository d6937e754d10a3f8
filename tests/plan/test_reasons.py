from haulout.plan.core.reasons import MESSAGE_LENGTH, Why, describe

WAITS = Why("Waits", "waits for {what}", "patience")


def test_subjects_with_one_reason_share_a_clause():
    reasons = [(name, WAITS(what="a slot")) for name in "edcba"] + [("", WAITS(what="{not a field}"))]
    assert (
        describe(reasons)
        == "a, b, c and 2 more: waits for a slot (patience); waits for {not a field} (patience)"
    )


def test_a_message_is_bounded_whatever_it_is_given():
    message = describe((f"n{index}", WAITS(what=str(index) * 9000)) for index in range(100))
    assert len(message) <= MESSAGE_LENGTH
    assert message.endswith("; and 95 more")
