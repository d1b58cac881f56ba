"""Flask-RQ, django-rq, and modules that do something as they are imported."""

import pytest
import redis
from rq import Callback, Queue
from rq.serializers import JSONSerializer

from tests.rq_jobs.scenarios import ended, observed
from tests.support import other_versions

pytestmark = pytest.mark.slow

FLASK_APP = """
    import os
    from flask import Flask, current_app, g
    from flask_rq import RQ
    from tests.support.ledger import note

    def create_app():
        app = Flask("shop")
        app.config.update(RQ_CONNECTION=os.environ["SHOP_REDIS"], RQ_QUEUES=["mail", "default"])
        app.teardown_appcontext(lambda error: g.get("user") and note(f"teardown {g.user}"))
        RQ(app)
        return app

    def greet(user):
        return [current_app.name, g.setdefault("user", user)]

    async def greet_later(user):
        return greet(user)

    def push_another():
        create_app().app_context().push()
        return current_app.name

    def done(job, connection, result):
        note(f"callback {current_app.name} {g.user}")
"""


@pytest.mark.parametrize(("module", "slots"), [("app", 1), ("shop", 2)])
def test_flask_rq_gives_its_redis_its_queues_and_an_app_context_for_each_job(fleet, burst, server, module, slots):
    mail = Queue("mail", server.raw)
    made = [
        mail.enqueue(f"{fleet.write(module, FLASK_APP)}.greet", "a", on_success=Callback(f"{module}.done")),
        mail.enqueue(f"{module}.greet_later", "b"),
        mail.enqueue(f"{module}.push_another"),
    ]
    env = {"CLOCKOUT_URL": "", "SHOP_REDIS": server.url, "FLASK_APP": "" if module == "app" else "shop:create_app()"}
    burst("--concurrency", slots, env=env)
    assert [job.return_value() for job in made] == [["shop", "a"], ["shop", "b"], "shop"]
    assert [it for it in fleet.events() if it != "teardown b"] == ["callback shop a", "teardown a"]
    assert fleet.events().count("teardown b") == 1


def test_a_frameworks_queues_that_are_on_another_redis_than_the_workers_draw_a_warning(fleet, burst, server):
    env = {"FLASK_APP": fleet.write("shop", FLASK_APP)}
    assert "puts its queue" not in burst(env=env | {"SHOP_REDIS": server.url.removesuffix("/0")})
    assert "Flask-RQ puts its queue mail on" in burst(env=env | {"SHOP_REDIS": server.url[:-1] + "1"})


def test_a_flask_app_that_cannot_be_loaded_is_named(fleet, burst):
    log = burst(env={"FLASK_APP": fleet.write("shop", "import missing_library")}, status=2)
    assert "cannot load Flask-RQ's app, shop: ModuleNotFoundError" in log


def test_a_context_that_a_jobs_module_sets_up_is_there_for_every_job(fleet, burst, queue):
    source = """
        import contextvars
        from flask import Flask, current_app, g

        Flask("shop").app_context().push()
        region = contextvars.ContextVar("region")
        region.set("eu")

        def greet(user):
            found = [current_app.name, g.setdefault("user", user), region.get()]
            region.set("changed")
            return found
    """
    made = [queue.enqueue(fleet.write("pushing", source) + ".greet", user) for user in "abcd"]
    burst("--concurrency", 3)
    assert [job.return_value() for job in made] == [["shop", user, "eu"] for user in "abcd"]


def test_django_rq_gives_its_redis_serializer_job_class_and_handlers(fleet, burst, server):
    settings = f"""
        SECRET_KEY, INSTALLED_APPS = "x", ["django_rq"]
        RQ_QUEUES = {{"default": dict(HOST="127.0.0.1", PORT={server.port}, DB=4)}}
        RQ_QUEUES["default"]["SERIALIZER"] = "rq.serializers.JSONSerializer"
        RQ, RQ_EXCEPTION_HANDLERS = dict(JOB_CLASS="kinds.Job"), ["kinds.handler"]
    """
    kinds = """
        import rq.job

        class Job(rq.job.Job):
            def _execute(self):
                return ["custom", super()._execute()]

        def handler(job, *error):
            job.connection.rpush("observed:default", "handled")
    """
    fleet.write("kinds", kinds)
    queue = Queue(connection=redis.Redis("127.0.0.1", server.port, db=4, protocol=2), serializer=JSONSerializer)
    good, _ = queue.enqueue("operator.truediv", 4, 2), queue.enqueue("operator.truediv", 1, 0)
    path = other_versions.python_path("django-rq==4.2.0")
    burst(env={"CLOCKOUT_URL": "", "DJANGO_SETTINGS_MODULE": fleet.write("shop", settings), "PYTHONPATH": path})
    assert (good.return_value(), observed(queue)) == (["custom", 2], ["handled"])


GREEN = """
    from gevent import monkey; monkey.patch_all()
    import time, gevent, rq

    def nap(seconds):
        rq.get_current_job().connection.blpop("nothing", 0.01)
        return [it.value for it in gevent.joinall([gevent.spawn(time.sleep, seconds) for _ in range(2)])]
"""


@pytest.mark.parametrize("flags", [[], ["--concurrency", 3]])
def test_a_jobs_module_may_apply_gevents_patch(fleet, queue, flags):
    worker = fleet.worker("--rq-jobs", *flags, app=None)
    first = queue.enqueue(fleet.write("green", GREEN) + ".nap", 0)
    ended(first)
    more = [queue.enqueue("green.nap", 0.05) for _ in range(6)]
    ended(*more)
    assert [job.return_value() for job in (first, *more)] == [[None, None]] * 7
    assert "Traceback" not in worker.term().exits().log


def test_a_job_times_out_under_gevents_patch(fleet, queue):
    job = queue.enqueue(fleet.write("green", GREEN) + ".nap", 60, job_timeout=1)
    fleet.worker("--rq-jobs", "--cancel-timeout", 0.1, app=None)
    ended(job)
    assert "JobTimeoutException" in job.latest_result().exc_string


def test_a_frameworks_queues_on_two_servers_are_refused(fleet, burst, server):
    source = f"""
        from flask import Flask
        from flask_rq import RQ

        app = Flask("shop")
        app.config.update(RQ_CONNECTION={server.url!r}, RQ_QUEUES=["mail", "default"])
        app.config.update(RQ_QUEUE_CONNECTIONS=dict(mail={server.url[:-1] + "1"!r}))
        RQ(app)
    """
    log = burst(env={"CLOCKOUT_URL": "", "FLASK_APP": fleet.write("shop", source)}, status=2)
    assert "Flask-RQ gives mail and default each a different Redis" in log
