"""Who may do what: the one source of the chart's and the sandbox's roles and admission policies."""

from itertools import product
from typing import NamedTuple

from haulout.api import names
from haulout.api.external.openshift import HYPERSHIFT, RELAY_LEASE
from haulout.api.patch import Json

CONTROLLER = "haulout-controller"
AGENT = "haulout-agent"
RELAY = "haulout-relay"
REQUESTERS = "haulout-requesters"
MAINTENANCE = "haulout-maintenance"

_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"
_READ = "get list watch"
_WRITE = f"{_READ} create patch delete"
_EDIT = f"{_WRITE} update"
_POLICY_KINDS = "drainrules healthgates platformconfigs upgradesignals quarantinedreleases"
_OWN_KINDS = "managedhosts hostrevisions hostpoolstates"


class Permission(NamedTuple):
    account: str
    verb: str
    group: str
    resource: str
    namespace: str
    name: str


def _allow(verbs: str, group: str, resources: str, only: str = "") -> Json:
    rule = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    return rule | ({"resourceNames": [only]} if only else {})


_PLANNER_INPUTS = [
    _allow(_READ, names.GROUP, f"hostpools hostmaintenances {_POLICY_KINDS} {_OWN_KINDS}"),
    _allow(_READ, "", "nodes pods namespaces persistentvolumes persistentvolumeclaims services"),
    _allow(_READ, "apps", "daemonsets deployments replicasets statefulsets"),
    _allow(_READ, "policy", "poddisruptionbudgets"),
    _allow(_READ, "storage.k8s.io", "volumeattachments"),
    _allow(_READ, "coordination.k8s.io", "leases"),
    _allow(_READ, "config.openshift.io", "clusterversions"),
    _allow(_READ, "machine.openshift.io", "machines"),
    _allow(_READ, "machineconfiguration.openshift.io", "machineconfigpools"),
    _allow(_READ, "remediation.medik8s.io", "nodehealthchecks"),
    _allow(_READ, "node.bootc.dev", "bootcnodepools"),
]
_CONTROLLER_RULES = [
    *_PLANNER_INPUTS,
    _allow("patch", names.GROUP, "hostpools hostpools/status managedhosts/status"),
    _allow("patch", names.GROUP, "healthgates/status"),
    _allow("create patch delete", names.GROUP, _OWN_KINDS),
    _allow("create patch", names.GROUP, "quarantinedreleases"),
    _allow("patch", names.GROUP, "hostmaintenances hostmaintenances/status"),
    _allow("patch", "", "nodes nodes/status"),
    _allow("create", "", "pods/eviction"),
    _allow("delete", "", "pods"),
    # For surges. An admission policy narrows it to detaching a pod and giving it back.
    _allow("patch", "", "pods"),
    _allow("create patch", "", "events"),
    _allow("patch", "remediation.medik8s.io", "nodehealthchecks"),
    # A Role cannot name a namespace that may not exist yet, so an admission policy narrows these two.
    _allow("create", "", "namespaces"),
    _allow("create patch delete", "coordination.k8s.io", "leases"),
]
_ADOPTION_RULES = [
    _allow("create delete", names.GROUP, "hostpools"),
    _allow("patch", "node.bootc.dev", "bootcnodepools bootcnodepools/status"),
]
_AGENT_RULES = [
    _allow(_READ, names.GROUP, "managedhosts"),
    _allow("patch", names.GROUP, "managedhosts/status"),
    _allow("get", names.GROUP, "hostrevisions"),
]
_CONTROLLER_NAMESPACE_RULES = [
    _allow("get", "", "secrets"),
    _allow(f"{_READ} patch", _RBAC, "roles", names.PULL_SECRETS_ROLE),
]
# OpenShift admits an agent's pod only if its service account may use this.
_PRIVILEGED_PODS = [_allow("use", "security.openshift.io", "securitycontextconstraints", "privileged")]
_VIEWER_RULES = [
    *_PLANNER_INPUTS,
    _allow("list", "apiextensions.k8s.io", "customresourcedefinitions"),
    _allow("list", _ADMISSION, "validatingadmissionpolicies validatingadmissionpolicybindings"),
]


def manifests(namespace: str) -> list[Json]:
    """Everything for the controller, the agents and people, with adoption allowed."""
    return [*controller(namespace), *adoption(namespace), *agent(namespace), *people()]


def permissions(namespace: str) -> list[Permission]:
    """What the controller and the agents cannot work without."""
    return [
        Permission(account, verb, group, resource, scope, name)
        for account, scope, rules in (
            (CONTROLLER, "", _CONTROLLER_RULES),
            (CONTROLLER, namespace, _CONTROLLER_NAMESPACE_RULES),
            (AGENT, "", _AGENT_RULES),
        )
        for rule in rules
        for verb, group, resource in product(rule["verbs"], rule["apiGroups"], rule["resources"])
        for name in rule.get("resourceNames", [""])
    ]


def controller(namespace: str, shared: str = names.NODE_LEASE_NAMESPACE) -> list[Json]:
    """`shared` is the namespace of the medik8s node Leases."""
    remediation = _aggregated_role("haulout-remediation", "rbac.ext-remediation/aggregate-to-ext-remediation")
    gates = _aggregated_role("haulout-gates", names.GATES_ROLE_LABEL)
    return [
        _account(CONTROLLER, namespace),
        *_granted(_role(CONTROLLER, _CONTROLLER_RULES), CONTROLLER, namespace),
        *_granted(_role(CONTROLLER, _CONTROLLER_NAMESPACE_RULES, namespace), CONTROLLER, namespace),
        *_granted(remediation, CONTROLLER, namespace),
        *_granted(gates, CONTROLLER, namespace),
        *_confined(
            CONTROLLER,
            namespace,
            {"": ["namespaces", "pods"], "coordination.k8s.io": ["leases"], _RBAC: ["roles"]},
            {
                f"request.kind.kind != 'Lease' || request.namespace in ['{namespace}', '{shared}']": (
                    f"the controller writes Leases only in its own namespace and {shared}"
                ),
                f"request.kind.kind != 'Namespace' || request.name == '{shared}'": (
                    f"the controller creates no namespace but {shared}"
                ),
                "request.kind.kind != 'Role' || !has(object.rules) || object.rules == null"
                " || object.rules.all(r, r.verbs == ['get']"
                " && r.resources == ['secrets'] && has(r.resourceNames) && size(r.resourceNames) > 0)": (
                    "the controller lets agents only read Secrets by name"
                ),
                **_only_surges(),
            },
        ),
    ]


def _only_surges() -> dict[str, str]:
    """Without these, the right to patch pods would let the controller run any image in any pod."""

    def of(version: str, field: str, empty: str) -> str:
        return f"{version}.metadata.?{field}.orValue({empty})"

    def same_but_for(field: str, *keys: str) -> str:
        new, old = of("object", field, "{}"), of("oldObject", field, "{}")
        return " && ".join(
            f"{one}.all(k, k in {list(keys)} || (k in {other} && {other}[k] == {one}[k]))"
            for one, other in ((new, old), (old, new))
        )

    def pod_hash(version: str) -> str:
        labels = f"{version}.metadata.?labels"
        return f"{labels}[?'{names.POD_HASH_LABEL}'].or({labels}[?'{names.DETACHED_LABEL}']).orValue('')"

    owners, old_owners = of("object", "ownerReferences", "[]"), of("oldObject", "ownerReferences", "[]")
    rules = {
        f"object.spec == oldObject.spec && {of('object', 'finalizers', '[]')} == "
        f"{of('oldObject', 'finalizers', '[]')}": "the controller changes no pod's spec or finalizers",
        f"{same_but_for('labels', names.POD_HASH_LABEL, names.DETACHED_LABEL)}"
        f" && {same_but_for('annotations', names.DETACHMENT_ANNOTATION)}"
        f" && {pod_hash('object')} == {pod_hash('oldObject')} && {pod_hash('object')} != ''": (
            "the controller changes a pod's labels and annotations only to surge it"
        ),
        f"{old_owners}.all(old, {owners}.exists(new, new.uid == old.uid))"
        f" && {owners}.all(new, {old_owners}.exists(old, old.uid == new.uid) || (new.kind == 'ReplicaSet'"
        f" && '{names.DETACHED_LABEL}' in {of('oldObject', 'labels', '{}')}))": (
            "the controller changes a pod's owners only to give a detached pod back to a ReplicaSet"
        ),
    }
    other_write = "request.kind.kind != 'Pod' || request.operation != 'UPDATE'"
    return {f"{other_write} || ({rule})": message for rule, message in rules.items()}


def adoption(namespace: str) -> list[Json]:
    """What the controller also needs to follow bootc-operator's pools."""
    return _granted(_role("haulout-adoption", _ADOPTION_RULES), CONTROLLER, namespace)


def agent(namespace: str) -> list[Json]:
    bound_nodes = "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])"
    return [
        _account(AGENT, namespace),
        *_granted(_role(AGENT, _AGENT_RULES), AGENT, namespace),
        *_granted(_role(AGENT, _PRIVILEGED_PODS, namespace), AGENT, namespace),
        # The controller writes its rules, so neither Helm nor a GitOps tool owns them.
        *_granted(_role(names.PULL_SECRETS_ROLE, None, namespace), AGENT, namespace),
        *_confined(
            AGENT,
            namespace,
            {names.GROUP: ["managedhosts", "managedhosts/status"]},
            {
                f"request.name in {bound_nodes}": (
                    "an agent writes only the ManagedHost of the node that its token is bound to"
                ),
                "request.?subResource.orValue('') == 'status'"
                " && object.?status.?blockers.orValue([]) == oldObject.?status.?blockers.orValue([])": (
                    "an agent writes only status.agent"
                ),
            },
        ),
    ]


def relay_in_tenant(namespace: str) -> list[Json]:
    """For the kubeconfig that the relay is given."""
    rules = [
        _allow(_WRITE, names.GROUP, "upgradesignals"),
        _allow(_READ, names.GROUP, "hostpools"),
        _allow(_READ, "", "nodes"),
        _allow(_READ, "remediation.medik8s.io", "nodehealthchecks"),
    ]
    heartbeat = [
        _allow(f"{_READ} create", "coordination.k8s.io", "leases"),
        _allow("patch", "coordination.k8s.io", "leases", RELAY_LEASE),
    ]
    return [
        _account(RELAY, namespace),
        *_granted(_role(RELAY, rules), RELAY, namespace),
        *_granted(_role(RELAY, heartbeat, namespace), RELAY, namespace),
    ]


def relay_in_management(
    account: str, namespace: str, hosted: tuple[str, str], control_plane: str
) -> list[Json]:
    """`hosted` is the HostedCluster's namespace and name. `control_plane` is a namespace."""
    hosted_namespace, hosted_name = hosted
    beside_cluster = [
        _allow(_READ, HYPERSHIFT, "hostedclusters nodepools"),
        _allow("patch", HYPERSHIFT, "hostedclusters", hosted_name),
        _allow("patch", HYPERSHIFT, "nodepools"),
    ]
    beside_control_plane = [
        _allow(_READ, HYPERSHIFT, "hostedcontrolplanes"),
        _allow(_READ, "cluster.x-k8s.io", "machinedeployments machinesets"),
    ]
    return [
        _account(account, namespace),
        *_granted(_role(account, beside_cluster, hosted_namespace), account, namespace),
        *_granted(_role(account, beside_control_plane, control_plane), account, namespace),
        *_confined(
            account,
            namespace,
            {HYPERSHIFT: ["hostedclusters", "nodepools"]},
            {"object.spec == oldObject.spec": "the relay changes no spec"},
        ),
    ]


def people() -> list[Json]:
    """Roles to bind to users. Writing a pool or a PlatformConfig is root on its nodes."""
    # `haulout pause` on an adopted pool writes its BootcNodePool.
    pools = [_allow(_EDIT, names.GROUP, "hostpools"), _allow("patch", "node.bootc.dev", "bootcnodepools")]
    # The Event says who lifted a quarantine, and why.
    platform = [_allow(_EDIT, names.GROUP, _POLICY_KINDS), _allow("create", "", "events")]
    return [
        _role("haulout-viewer", _VIEWER_RULES),
        _role("haulout-pool-owner", [*_VIEWER_RULES, *pools]),
        _role("haulout-platform", [*_VIEWER_RULES, *platform]),
        _role(MAINTENANCE, [_allow(_WRITE, names.GROUP, "hostmaintenances")]),
        *_only_signing(),
        *_own_names_only(),
    ]


def _only_signing() -> list[Json]:
    """`maintenance end` patches a request to sign it. That right must not take the finalizer off one too."""
    requests = f"authorizer.group('{names.GROUP}').resource('hostmaintenances').name(object.metadata.name)"
    allowed = (
        "object.spec == oldObject.spec"
        " && object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])",
        f"{requests}.subresource('status').check('patch').allowed()",
        f"{requests}.check('update').allowed()",
    )
    rule = {"apiGroups": [names.GROUP], "apiVersions": ["*"], "operations": ["UPDATE"]}
    scope = {"matchConstraints": {"resourceRules": [rule | {"resources": ["hostmaintenances"]}]}}
    message = "changing the spec or the finalizers of a HostMaintenance needs the right to update it"
    return _policy(MAINTENANCE, scope, {" || ".join(allowed): message})


def _own_names_only() -> list[Json]:
    """Refuses a write that signs for another user. `api/requester.py` describes the signature's lines."""
    unchanged = (
        "oldObject != null && oldObject.metadata.?annotations[?key].orValue('') == variables.annotations[key]"
    )
    allowed = (
        "size(lines) < 5",
        "lines[0] in ['', request.userInfo.username]",
        # One that is void, as in a manifest that was exported earlier, must not stop a write.
        "lines[1] != '' && lines[1] != object.metadata.uid",
        "lines[1] != '' && int(lines[2]) < object.metadata.generation",
        # A restore creates objects that others have signed. Whoever may act as them could do that anyway.
        "oldObject == null"
        " && authorizer.group('').resource('users').name(lines[0]).check('impersonate').allowed()",
    )
    expression = (
        f"variables.annotations.all(key, !key.startsWith('{names.REQUESTER_PREFIX}') || {unchanged}"
        f" || [variables.annotations[key].split('\\n')].all(lines, {' || '.join(allowed)}))"
    )
    ours = {"apiGroups": [names.GROUP], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
    scope = {
        "matchConstraints": {
            "resourceRules": [ours | {"resources": ["*"]}],
            "excludeResourceRules": [ours | {"resources": _OWN_KINDS.split()}],
        },
        "variables": [{"name": "annotations", "expression": "object.metadata.?annotations.orValue({})"}],
    }
    message = f"an annotation {names.REQUESTER_PREFIX}* names only the user who writes it; leave it out"
    return _policy(REQUESTERS, scope, {expression: message})


def _object(api_version: str, kind: str, name: str, namespace: str = "", **body: object) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def _account(name: str, namespace: str) -> Json:
    return _object("v1", "ServiceAccount", name, namespace)


def _role(name: str, rules: list[Json] | None = None, namespace: str = "") -> Json:
    role = _object(f"{_RBAC}/v1", "Role" if namespace else "ClusterRole", name, namespace)
    return role | ({"rules": rules} if rules else {})


def _aggregated_role(name: str, label: str) -> Json:
    return _role(name) | {"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {label: "true"}}]}}


def _granted(role: Json, account: str, namespace: str) -> list[Json]:
    """The role, and its binding to a service account."""
    binding = _object(
        f"{_RBAC}/v1",
        f"{role['kind']}Binding",
        **role["metadata"],
        roleRef={"apiGroup": _RBAC, "kind": role["kind"], "name": role["metadata"]["name"]},
        subjects=[{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    )
    return [role, binding]


def _confined(
    account: str, namespace: str, resources: dict[str, list[str]], messages: dict[str, str]
) -> list[Json]:
    """An admission policy that holds one service account's writes to the expressions in `messages`."""
    is_account = f"request.userInfo.username == 'system:serviceaccount:{namespace}:{account}'"
    matched = [
        {"apiGroups": [group], "apiVersions": ["*"], "operations": ["*"], "resources": plurals}
        for group, plurals in resources.items()
    ]
    scope = {
        "matchConstraints": {"resourceRules": matched},
        "matchConditions": [{"name": account, "expression": is_account}],
    }
    return _policy(account, scope, messages)


def _policy(name: str, scope: Json, messages: dict[str, str]) -> list[Json]:
    version = f"{_ADMISSION}/v1"
    policy = {
        "failurePolicy": "Fail",
        **scope,
        "validations": [
            {"expression": expression, "message": message, "reason": "Forbidden"}
            for expression, message in messages.items()
        ],
    }
    return [
        _object(version, "ValidatingAdmissionPolicy", name, spec=policy),
        _object(
            version,
            "ValidatingAdmissionPolicyBinding",
            name,
            spec={"policyName": name, "validationActions": ["Deny"]},
        ),
    ]
