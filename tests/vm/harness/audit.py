"""The requests of service accounts, as the API server logged them."""

import json
from collections import Counter
from datetime import datetime

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


class Audit:
    def __init__(self, folder):
        self._log, policy = folder / "audit.log", folder / "audit-policy.json"
        policy.write_text(json.dumps(_POLICY))
        self.flags = [f"--audit-policy-file={policy}", f"--audit-log-path={self._log}"]

    def requests(self, account, start, end):
        """Counts those between two values of `time.time()`, by verb and resource. A watch counts once."""
        # The last line may be half written.
        events = map(json.loads, self._log.read_text().split("\n")[:-1])
        return Counter(
            f"{event['verb']} {event.get('objectRef', {}).get('resource') or event['requestURI']}"
            for event in events
            if event["user"]["username"].endswith(f":{account}")
            and start <= datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp() < end
        )
