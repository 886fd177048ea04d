"""Adds the flags that select the diagnosed cluster to the findings' kubectl commands."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterable

from gpustall.core.cache import Cache
from gpustall.core.cooperative import Task
from gpustall.core.text import join_shell_words
from gpustall.domain.findings import Finding, Step

_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
_SEPARATORS = frozenset({"|", "||", "&&", ";"})


@dataclasses.dataclass(frozen=True)
class KubectlTarget:
    """The kubeconfig and context flags that kubectl needs to reach the same cluster."""

    kubeconfig: str = ""
    context: str = ""

    def add_flags(self, command: str) -> str:
        """Returns `command` with the flags added to each kubectl invocation.

        `--context` comes first, for visibility. The longer `--kubeconfig` comes last, but before any `--`.
        """
        words: list[str] = []
        trailing_flags: list[str] = []
        for word in _WORD.findall(command):
            if word in _SEPARATORS or word in ("--", ">"):
                words, trailing_flags = [*words, *trailing_flags], []
            if word != "kubectl" or (words and words[-1] not in _SEPARATORS):
                words.append(word)
                continue
            if os.pathsep in self.kubeconfig:
                # kubectl's flag takes only one file.
                words.append(f"KUBECONFIG={join_shell_words(self.kubeconfig)}")
            elif self.kubeconfig:
                trailing_flags = [join_shell_words(f"--kubeconfig={self.kubeconfig}")]
            words += [word, join_shell_words(f"--context={self.context}")] if self.context else [word]
        return " ".join([*words, *trailing_flags])

    def rewrite_findings(self, findings: Iterable[Finding], cache: Cache[str, Finding]) -> Task[list[Finding]]:
        if not (self.kubeconfig or self.context):
            return list(findings)
        rewritten_findings = []
        for finding in findings:
            rewritten_findings.append(
                cache.get(finding.id, (self, finding), functools.partial(self.rewrite_finding, finding))
            )
            yield
        cache.end_round()
        return rewritten_findings

    def rewrite_finding(self, finding: Finding) -> Finding:
        return dataclasses.replace(
            finding, steps=[Step(step.text, self.add_flags(step.command)) for step in finding.steps]
        )
