from tests.library.test_values import EVE, Refund

SOURCE = """
    from datetime import datetime
    from clockout import App, workflow
    from tests.library.test_values import Charge, Refund

    app = App()

    @app.workflow
    async def typed(again: bool):
        if again:
            await workflow.wait_signal("again")
            workflow.continue_as_new(False)
        return repr(await workflow.wait_signal("go", type=tuple[Charge | Refund, datetime]))
"""


def test_a_signal_keeps_its_classes_and_zones_even_into_a_continuation(fleet, client):
    fleet.worker(app=fleet.write("typed", SOURCE))
    run = client.start("typed", True)
    run.signal("go", (Refund(5), EVE))
    run.signal("again")
    assert run.result(30) == repr((Refund(5), EVE))
