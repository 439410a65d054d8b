"""What /metrics shows. None has a label per job, so their number does not grow with the jobs."""

from prometheus_client import Counter, Gauge, Histogram

BROKEN_ATTEMPTS = Counter("disttrain_broken_attempts", "Attempts that broke.", ["fault"])
JOBS = Gauge("disttrain_jobs", "Jobs in the watched namespaces.", ["phase"])
LEADER = Gauge("disttrain_leader", "1 on the replica that holds the lease.")
QUEUE_DEPTH = Gauge("disttrain_queue_depth", "Jobs that wait to be reconciled.")
RECONCILE_ERRORS = Counter("disttrain_reconcile_errors", "Reconciles that will be tried again.")
RECONCILE_SECONDS = Histogram("disttrain_reconcile_seconds", "The time that a reconcile takes.")
