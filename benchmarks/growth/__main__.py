from benchmarks import growth, rig
from benchmarks.growth import deploys, runs, schedules, tasks

measures = {it.__name__: it for it in (*runs.MEASURES, *tasks.MEASURES, *schedules.MEASURES, *deploys.MEASURES)}
rig.take_measures(growth.__doc__, measures, "growth", "; one round each.")
