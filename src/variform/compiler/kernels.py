"""Compiling many kernels: from the cache where possible, and otherwise on every core."""

from collections.abc import Callable, Sequence
from contextlib import closing

from variform.compiler.cache import KernelCache
from variform.compiler.jobs import Job, Outcome, Product, run_job
from variform.compiler.workers import Pool
from variform.runtime.cpu.threads import thread_count

# Starting a worker costs about as much as compiling this many kernels.
_JOBS_PER_WORKER = 8
_MOST_WORKERS = 15


def compile_kernels(
    jobs: Sequence[Job], cache: KernelCache, progress: Callable[[int, int], None]
) -> dict[Job, Outcome]:
    cached = {job: cache.get(job) for job in dict.fromkeys(jobs)}
    outcomes: dict[Job, Outcome] = {job: found for job, found in cached.items() if found}
    pending = [job for job in cached if job not in outcomes]
    # One share is done while the workers start. Every process must then get another, to repay it.
    repaid = len(pending) // _JOBS_PER_WORKER - 2
    count = max(0, min(thread_count(None) - 1, repaid, _MOST_WORKERS))
    with closing(Pool(count)) as pool:
        for job, result in pool.map(run_job, pending):
            # A job that a worker failed at is run again here, where a bug shows its traceback.
            outcomes[job] = outcome = result if isinstance(result, Outcome) else run_job(job)
            if isinstance(outcome, Product):
                cache.put(job, outcome)
            progress(len(outcomes), len(cached))
    return outcomes
