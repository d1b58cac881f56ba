def test_a_restart_skips_an_earlier_release_and_takes_in_a_decider_only_worker(fleet, client, earlier):
    fleet.worker(env=earlier, name="old")
    fleet.worker("--decider-only", name="new")
    report = client.restart(all=True)
    assert ({it.name: it.outcome for it in report.workers}, report.ok) == ({"old": "skipped", "new": "restarted"}, True)
    assert {event.get("worker") for event in client.run(report.id).history()} <= {"new", "starter", None}
