"""For `worker --app shop.worker`, which finds the tasks by itself. This adds what goes around each."""

from clockout import App, activity

from shop.tenants import tenant_is

app = App(name="shop")


@app.around_task
def as_its_tenant():
    with tenant_is(activity.info().headers["tenant"]):
        yield
