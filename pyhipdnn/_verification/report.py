"""The report that `verify` returns, as text and as JSON."""

import msgspec

from pyhipdnn._verification.findings import Findings
from pyhipdnn._verification.summary import summary

FORMAT_VERSION = 1


class Report(Findings):
    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> str:
        """An infinite error, which JSON cannot hold, is null."""
        fields = {"version": FORMAT_VERSION, "ok": self.ok, **vars(self)}
        fields["results"] = [vars(result) | {"problem": str(result.problem)} for result in self.results]
        fields["unverified"] = list(map(str, self.unverified))
        return msgspec.json.format(msgspec.json.encode(fields)).decode() + "\n"

    def __str__(self) -> str:
        return summary(self)

    def __repr__(self) -> str:
        return str(self)
