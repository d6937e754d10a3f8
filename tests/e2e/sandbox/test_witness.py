"""The checks of the other scenarios can fail: here the test itself breaks each promise."""

from haulout.sandbox.hosts.machine import Power


def test_it_sees_each_broken_promise(sandbox, kubectl):
    first, second, third = sandbox.add_hosts("workers", 3)
    sandbox.begin()
    witness, machine = sandbox.witness, sandbox.machines[third]
    sandbox.stop_controller()
    sandbox.create_pool("workers", disruption={"maxUnavailable": 1})

    for name in (first, second):
        kubectl("cordon", name)
    sandbox.until("the cordons", lambda: witness.out() == {first, second})
    sandbox.until("two requests", lambda: machine.request_reboot() and machine.request_reboot())
    sandbox.until("the reboot", lambda: len(machine.boots) == 2 and machine.power is Power.UP)

    assert [line.partition(":")[0] for line in witness.broken] == ["budget", "drained", "drained", "once"]
    assert (witness.most_out, witness.fewest_ready) == (3, 4)
    assert witness.traces() == [f"{first}: cordon", f"{second}: cordon"]
    witness.broken.clear()
