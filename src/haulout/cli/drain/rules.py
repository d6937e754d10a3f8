"""Reads the files that `haulout drain --rules` names."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from haulout.api import limits
from haulout.api.policy import DrainRule
from haulout.cli.output import fail, warn
from haulout.compat.drain_rules import MachineDrainRule, import_drain_rules
from haulout.compat.manifests import Manifest, ManifestError, read_manifests
from haulout.plan.drain import rule_problem


def read_rules(paths: Iterable[Path]) -> list[DrainRule]:
    """Ends the command at the first mistake, before any node is touched."""
    rules: dict[str, DrainRule] = {}
    try:
        manifests = [manifest for path in paths for manifest in _rules_in(path)]
        if len(manifests) > limits.DRAIN_RULES:
            fail(f"there are {len(manifests)} rules, and the limit is {limits.DRAIN_RULES}")
        for manifest, rule in _converted(manifests):
            if problem := rule_problem(rule):
                raise manifest.error(problem, "spec")
            if rules.setdefault(rule.name, rule).spec != rule.spec:
                raise manifest.error("another rule has the same name", "metadata.name")
    except ManifestError as error:
        fail(str(error))
    return list(rules.values())


def _rules_in(path: Path) -> list[Manifest]:
    rules = []
    for manifest in read_manifests([path]):
        if manifest.is_a(DrainRule) or manifest.is_a(MachineDrainRule):
            rules.append(manifest)
        elif "drainrule" in manifest.kind.lower() or not manifest.kind:
            # Passing over what was meant as a rule would evict the pods that it protects.
            raise manifest.error(f"expected apiVersion {DrainRule.API_VERSION} and kind {DrainRule.KIND}")
        else:
            warn(f"{manifest.where}: ignoring {manifest}, which is not a DrainRule")
    if not rules:
        fail(f"{path}: there is no DrainRule in it")
    return rules


def _converted(manifests: list[Manifest]) -> Iterator[tuple[Manifest, DrainRule]]:
    for manifest in manifests:
        if manifest.is_a(DrainRule):
            yield manifest, manifest.convert(DrainRule)
    for imported in import_drain_rules([each for each in manifests if each.is_a(MachineDrainRule)]):
        rule = msgspec.convert(imported.manifest(), DrainRule)
        if rule.spec.nodes:
            raise imported.sources[0].error(
                "it covers only some Machines, which a Node does not tell; "
                "convert it with `haulout import` and set spec.nodes"
            )
        yield imported.sources[0], rule
