import pytest

from tests.rq_jobs.scenarios import observed


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("redis_job_namespace_prefix = 'team:job:'", "uses the key team:job:ID"),
        ("key_for = classmethod(lambda cls, id: f'team:{id}'.encode())", "uses the key team:ID"),
        ("key = property(lambda self: 'team:' + self.id)", "uses the key team:ID"),
        ("to_dict = lambda self: {'payload': self.data}", "stores no `data` field"),
    ],
)
def test_a_class_whose_jobs_would_not_be_found_is_refused_before_any_is_taken(fleet, burst, server, body, named):
    fleet.write("kinds", f"import rq.job\nclass Team(rq.job.Job):\n    {body}")
    server.raw.rpush("rq:queue:default", "waiting")
    assert f"kinds.Team {named}" in burst("--job-class", "kinds.Team", status=2)
    assert server.raw.lrange("rq:queue:default", 0, -1) == [b"waiting"]


def test_a_class_is_loaded_prepared_and_stored_by_its_own_methods(fleet, burst, queue):
    source = """
        import rq.job

        class Audited(rq.job.Job):
            def refresh(self):
                super().refresh()
                self.tenant = "acme"

            def prepare_for_execution(self, worker_name, pipeline):
                super().prepare_for_execution(worker_name, pipeline)
                pipeline.rpush("observed:default", f"{self.tenant} began")

            def _handle_success(self, result_ttl, pipeline, **more):
                super()._handle_success(result_ttl, pipeline, **more)
                pipeline.rpush("observed:default", "succeeded")

            def get_result_ttl(self, default_ttl):
                return -1
    """
    job = queue.enqueue("os.getpid")
    burst("--job-class", fleet.write("kinds", source) + ".Audited")
    assert (observed(queue), queue.connection.ttl(job.key)) == (["acme began", "succeeded"], -1)
