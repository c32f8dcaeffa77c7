"""Azure Batch. It gives no notice of an eviction, and requeues the task by itself."""

import re
import shlex
from datetime import UTC, datetime
from typing import ClassVar
from urllib.parse import urlencode

from tests.support.fakes.base import FakeService, Task, page, require

STATES = {"waiting": "active", "running": "running"}


class FakeAzure(FakeService):
    kind, executor = "azure-batch", "azurebatch"
    submit, listing = "add_tasks", "list_jobs"
    secret = "https://atlas.vault.azure.net/secrets/broker"
    routes: ClassVar = {
        "POST /jobs": "create_job",
        "GET /jobs": "list_jobs",
        "GET /jobs/([^/]+)": "get_job",
        "PATCH /jobs/([^/]+)": "update_job",
        "POST /jobs/([^/]+)/addtaskcollection": "add_tasks",
        "GET /jobs/([^/]+)/tasks": "list_tasks",
        "POST /jobs/([^/]+)/terminate": "terminate_job",
        "GET /pools/([^/]+)": "get_pool",
    }

    def __init__(self, folder):
        super().__init__(folder)
        self.options = {
            "fleet": self.kind,
            "image": "outhaul:1",
            "job_queue": "spot",
            "batch_location": self.url,
        }
        self.env = {"AZURE_BATCH_ACCOUNT": "atlas", "AZURE_BATCH_ACCESS_KEY": "dGVzdGluZw=="}
        self.pool = {"id": "spot", "vmSize": "standard_d2s_v5", "enableAutoScale": True}

    def create_job(self, request):
        job = request.json
        require(request.headers["Authorization"].startswith("SharedKey atlas:"), "not signed", 403)
        require(re.fullmatch(r"[\w-]{1,64}", job["id"], re.ASCII), "InvalidPropertyValue")
        require(job["id"].lower() not in self.jobs, "JobExists", 409)
        self.jobs[job["id"].lower()] = job
        return 201, ""

    def list_jobs(self, request):
        prefix = re.fullmatch(r"startswith\(id, '([\w-]+)'\)", request.query["$filter"])[1]
        return self._page(
            "/jobs", request, [self._job(job) for job in self.jobs.values() if job["id"].startswith(prefix)]
        )

    def get_job(self, request, job_id):
        return self._job(self.jobs[job_id])

    def update_job(self, request, job_id):
        self.jobs[job_id] |= request.json
        return ""

    def add_tasks(self, request, job_id):
        job, tasks = self.jobs[job_id], request.json["value"]
        require(len(tasks) <= 100 and request.size < 1_000_000, "RequestBodyTooLarge", 413)
        require(self._job(job)["state"] == "active", "JobCompleted", 409)
        variables = {each["name"]: each["value"] for each in job["commonEnvironmentSettings"]}
        for index, task in enumerate(tasks):
            run_options = task["containerSettings"]["containerRunOptions"].split()
            command = [run_options[run_options.index("--entrypoint") + 1], *shlex.split(task["commandLine"])]
            self.tasks.append(Task(f"{job_id}/{task['id']}", job, index, command, variables))
        return {"value": [{"status": "success", "taskId": task["id"]} for task in tasks]}

    def list_tasks(self, request, job_id):
        require(job_id in self.jobs, "JobNotFound", 404)
        return self._page(
            f"/jobs/{job_id}/tasks", request, [self._task(task) for task in self.tasks_of(self.jobs[job_id])]
        )

    def terminate_job(self, request, job_id):
        require(self._job(self.jobs[job_id])["state"] == "active", "JobCompleted", 409)
        self.stop(self.jobs[job_id])
        return 202, ""

    def get_pool(self, request, pool_id):
        require(pool_id == self.pool["id"], "PoolNotFound", 404)
        return self.pool | {
            "resizeErrors": [{"code": "AllocationFailed", "message": self.holdup}] if self.holdup else []
        }

    def machine_env(self, task, machine):
        job_id, task_id = task.native_id.split("/")
        return {
            "AZ_BATCH_JOB_ID": job_id,
            "AZ_BATCH_TASK_ID": task_id,
            "AZ_BATCH_POOL_ID": "spot",
            "AZ_BATCH_NODE_IS_DEDICATED": "false",
        }

    def reclaim(self, task, notice_s=0):
        super().reclaim(task)

    def retries(self, task, attempt):
        return attempt.lost

    def error_body(self, refusal):
        return {"code": refusal.message, "message": {"lang": "en-US", "value": refusal.message}}

    def _page(self, path, request, items):
        items, token = page(items, request.query.get("$skiptoken"))
        link = token and f"{self.url}{path}?{urlencode(request.query | {'$skiptoken': token})}"
        return {"value": items, "odata.nextLink": link}

    def _job(self, job):
        alive = any(task.state in STATES for task in self.tasks_of(job))
        ended = job.get("stopped") or (job.get("onAllTasksComplete") == "terminatejob" and not alive)
        return job | {"state": "completed" if ended else "active"}

    def _task(self, task):
        lost = [attempt for attempt in task.attempts if attempt.lost and attempt.ended]
        info = {"retryCount": 0, "requeueCount": len(lost)}
        if lost:
            info["lastRequeueTime"] = _time(lost[-1].ended)
        ran = bool(task.attempts) and not task.attempts[-1].lost
        if task.attempts:
            info["startTime"] = _time(task.attempts[-1].began)
        if ran and task.state != "running":
            last = task.attempts[-1]
            info |= {"endTime": _time(last.ended), "exitCode": last.process.returncode}
            if task.state != "succeeded":
                info["failureInfo"] = {
                    "category": "usererror",
                    "code": "TaskEnded" if task.state == "stopped" else "FailureExitCode",
                    "message": "The task exited with an exit code representing a failure",
                    "details": [{"name": "ExitCode", "value": str(last.process.returncode)}],
                }
        state = STATES.get(task.state, "completed" if ran else "active")
        node = {"nodeInfo": {"poolId": "spot"}} if task.attempts else {}
        return {"id": task.native_id.split("/")[1], "state": state, "executionInfo": info, **node}


def _time(epoch_s):
    return datetime.fromtimestamp(epoch_s, UTC).isoformat().replace("+00:00", "Z")
