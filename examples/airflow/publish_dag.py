"""Publish from Airflow 3, with the copies left to `outhaul serve`. Put this file in the DAGs folder.

Give Airflow's workers OUTHAUL_STATE_URL, and trigger it with a source and a target.
"""

import os

from airflow.sdk import BaseSensorOperator, dag, task

import outhaul


@task
def hand_off(params=None) -> str:
    return outhaul.publish(params["source"], params["target"], detach=True).run


class Published(BaseSensorOperator):
    """It may run on another machine than the task that handed the run off."""

    template_fields = ("outhaul_run",)

    def __init__(self, outhaul_run, **keywords):
        super().__init__(**keywords)
        self.outhaul_run = outhaul_run

    def poke(self, context) -> bool:
        state_url = os.environ["OUTHAUL_STATE_URL"]
        status = outhaul.status(self.outhaul_run, state_url=state_url)
        self.log.info("%s: %d copied, %d pending", status.state, status.copied, status.pending)
        if status.exit_code is None:
            return False
        outhaul.wait(self.outhaul_run, state_url=state_url)  # raises the cause, unless it has succeeded
        return True

    def on_kill(self) -> None:
        """Airflow calls this only while the task has a process, so not between pokes in reschedule mode."""
        outhaul.cancel(self.outhaul_run, state_url=os.environ["OUTHAUL_STATE_URL"])


@dag(schedule=None, params={"source": "", "target": ""})
def publish_results():
    Published(task_id="published", outhaul_run=hand_off(), poke_interval=10)


publish_results()
