"""The cluster's defaults lie beneath a job's own fields, and a job keeps those it began with."""

import json

import pytest

from disttrain_operator.controller import Config
from tests.support.operator_world import World
from tests.support.virtual_time import in_virtual_time


def trainer(**fields):
    return {"containers": [{"name": "trainer"} | fields]}


DEFAULTS = {
    "runPolicy": {"backoffLimit": 0, "ttlSecondsAfterFinished": 100},
    "resources": {"requests": {"cpu": "2", "memory": "1Gi"}, "limits": {"memory": "1Gi"}},
    "template": {
        "spec": {
            "nodeSelector": {"pool": "spot", "disk": "ssd"},
            "securityContext": {"fsGroup": None},
            **trainer(env=[{"name": "TZ", "value": "UTC"}, {"name": "PROXY", "value": "p"}]),
        }
    },
}
OTHERS = {"runPolicy": {"queue": "q"}, "template": {"spec": {"nodeSelector": {"pool": "new"}}}}


async def first_pod(world, attempt=1, name="job"):
    return world.nodes.pod((await world.running(attempt, name))[0])["spec"]


@in_virtual_time
async def test_a_job_that_says_nothing_takes_them_all():
    world = World(job_defaults=DEFAULTS)
    world.submit()
    pod = await first_pod(world)
    assert pod["nodeSelector"] == {"pool": "spot", "disk": "ssd"}
    assert pod["containers"][0]["resources"] == DEFAULTS["resources"]
    assert "fsGroup" not in pod["securityContext"]
    world.nodes.exit(world.pods()[0], 1)
    assert (await world.reach("Failed"))["attempt"] == 1
    await world.until(lambda: not world.api.all("disttrainingjobs"), limit=110)


@pytest.mark.parametrize("where", ["resources", "template", "masterTemplate"])
@in_virtual_time
async def test_a_jobs_own_fields_win(where):
    world = World(job_defaults=DEFAULTS)
    own = {"nodeSelector": {"pool": "own", "disk": None}, "enableServiceLinks": None}
    fields = {"template": {"spec": own | trainer(env=[{"name": "TZ", "value": "CET"}])}}
    memory = {"requests": {"memory": "8Gi"}}
    if where == "resources":
        fields[where] = memory
    else:
        fields.setdefault(where, {"spec": trainer()})["spec"]["containers"][0]["resources"] = memory
    world.submit(policy={"backoffLimit": 3}, **fields)
    pod = await first_pod(world)
    assert pod["nodeSelector"] == {"pool": "own"} and "enableServiceLinks" not in pod
    assert pod["containers"][0]["resources"] == {"requests": {"cpu": "2", "memory": "8Gi"}}
    variables = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
    assert (variables["TZ"], variables["PROXY"]) == ("CET", "p")
    world.nodes.exit(world.pods()[0], 1)
    await world.running(attempt=2)


@pytest.mark.parametrize(("old", "new"), [(DEFAULTS, OTHERS), (DEFAULTS, None), (None, DEFAULTS)])
@in_virtual_time
async def test_a_change_reaches_only_new_jobs(old, new):
    world = World(job_defaults=old)
    world.submit()
    before = await first_pod(world)
    pods, status = world.pods(), world.status()
    world.job_defaults = new
    world.restart_operator(after=1)
    await world.assert_idle(watch=60)
    assert (world.pods(), world.status()) == (pods, status)
    world.nodes.disrupt(pods[1])
    after = await first_pod(world, attempt=2)
    assert after.get("nodeSelector") == before.get("nodeSelector")
    assert after["containers"][0].get("resources") == before["containers"][0].get("resources")
    world.submit("later")
    selector = (await first_pod(world, name="later")).get("nodeSelector")
    assert selector == (new and new["template"]["spec"]["nodeSelector"])


@in_virtual_time
async def test_the_server_may_reorder_the_defaults_without_restarting_the_job():
    def sort_keys(plural, _, stored):
        if plural == "disttrainingjobs":
            stored.update(json.loads(json.dumps(stored, sort_keys=True)))

    world = World(job_defaults=DEFAULTS)
    world.api.listeners.insert(0, sort_keys)
    world.submit()
    await world.running(attempt=1)
    await world.assert_idle(watch=60)
    assert world.status()["attempt"] == 1


@in_virtual_time
async def test_a_malformed_template_is_still_the_jobs_own_mistake():
    world = World(job_defaults=DEFAULTS)
    world.submit(template={"spec": {"containers": [{"image": "nameless"}]}})
    status = await world.reach("Failed", reason="InvalidSpec")
    assert "spec.template.spec.containers[0].name" in status["message"]


@pytest.mark.parametrize(
    ("defaults", "words"),
    [
        ("{", "not JSON"),
        ({"image": "x"}, "only runPolicy, resources, template"),
        ({"runPolicy": {"backofLimit": 1}}, "did you mean backoffLimit"),
        ({"runPolicy": {"suspend": True}}, "suspend cannot"),
        ({"resources": {"limits": {"memory": "lots"}}}, "resources.limits.memory"),
        ({"template": {"spec": {"restartPolicy": "Always"}}}, "must be Never"),
        ({"template": {"spec": trainer(image="x")}}, "image of trainer would overrule"),
        ({"template": {"spec": {"resources": {"limits": {"cpu": 1}}}}}, "would cap each job's"),
        ({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": "900m"}}}, "over its limit"),
    ],
)
def test_bad_defaults_stop_the_operator_and_not_the_jobs(defaults, words):
    text = defaults if isinstance(defaults, str) else json.dumps(defaults)
    with pytest.raises(SystemExit, match=f"jobDefaults.*{words}"):
        Config.from_variables({"DISTTRAIN_WORKER_IMAGE": "w", "DISTTRAIN_JOB_DEFAULTS": text})
