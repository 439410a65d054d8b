"""What is missing from a cluster, and the command that mends it."""

from http import HTTPStatus
from importlib.metadata import distribution

from disttrain.cluster.client import ClusterChoice, NamespaceClient
from disttrain.errors import ClusterError
from disttrain.extras import checkout
from disttrain.job import KIND

_OPERATORS = "app.kubernetes.io/name=disttrain-operator"


def explained(error: ClusterError, api: NamespaceClient) -> ClusterError:
    """The same error, with what to do about it if we know."""
    return ClusterError(_advice(error, api), error.code, error.status)


def _advice(error: ClusterError, api: NamespaceClient) -> str:
    if error.code == HTTPStatus.NOT_FOUND:
        if error.status.get("details", {}).get("kind") == "namespaces":
            create = api.choice.command("kubectl", "create", "namespace", api.namespace)
            return f"there is no namespace {api.namespace}; make it with\n  {create}"
        return f"the cluster at {api.server} lacks the {KIND} CRD; {_installation(api.choice)}"
    if error.code == HTTPStatus.BAD_REQUEST and "unknown field" in str(error):
        return f"{error}; the cluster's disttrain is older than this one, so upgrade its chart"
    return str(error)


def operator_problem(api: NamespaceClient) -> str | None:
    """None if an operator is ready, or if this user may not look."""
    try:
        operators = api.call("GET", "/apis/apps/v1/deployments", labelSelector=_OPERATORS)["items"]
    except ClusterError:
        return None
    if not operators:
        return f"the cluster has no disttrain operator; {_installation(api.choice)}"
    if any(operator["status"].get("readyReplicas") for operator in operators):
        return None
    metadata = operators[0]["metadata"]
    where = f"--namespace={metadata['namespace']}"
    if operators[0]["spec"]["replicas"] == 0:
        words = ("scale", f"deployment/{metadata['name']}", "--replicas=1")
        scale = api.choice.command("kubectl", where, *words)
        return f"the operator is stopped; start it with\n  {scale}"
    describe = api.choice.command("kubectl", where, "describe", "pods", f"--selector={_OPERATORS}")
    return f"the operator is not ready; see why with\n  {describe}"


def why_not_started(api: NamespaceClient) -> str:
    """Why no operator has taken a job up."""
    return operator_problem(api) or (
        f"no operator seems to serve namespace {api.namespace}. If one is installed, add the "
        f"namespace to its chart's `namespaces`; if not, {_installation(api.choice)}"
    )


def _installation(choice: ClusterChoice) -> str:
    folder = checkout(distribution("disttrain"))
    chart = str(folder / "charts/disttrain") if folder else "charts/disttrain"
    namespace = ("--namespace=disttrain-system", "--create-namespace")
    command = choice.command("helm", "upgrade", "--install", "disttrain", chart, *namespace)
    where = "" if folder else " from a clone of disttrain"
    return f"build the images as docs/cluster.md says, and install it{where} with\n  {command}"
