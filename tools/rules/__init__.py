"""The one source of gpustall's rules, inhibitions, rule tests and runbooks. `python -m tools.rules` writes them.

The contract with the Helm chart, whose inputs are in deploy/helm/gpustall/files/:

    defaults.yaml       `settings`: name -> default. `alerts`: alert's name -> field -> default. All are strings.
    rules.yaml          `groups`: a PrometheusRule's spec, with the alerts and the recording rules.
    legacy-rules.yaml   `groups`: the optional recording rules for the legacy Slurm names.
    inhibit-rules.yaml  `inhibitRules`: part of an AlertmanagerConfig's spec.

In the last three, `@@name@@` stands for a setting and `@@AlertName.field@@` for an alert's field. Read a file as text
(`.Files.Get`, never `tpl`), replace every placeholder with its value, and only then parse it. A placeholder is always
inside a block scalar, so any one-line value goes in as it is, with no quoting. The other braces are Prometheus's.

- Every alert has the fields `for`, `keepFiringFor` and `severity`. One with `escalatedSeverity` is two rules.
  If it has `warningKeepFiringFor`, that replaces `keepFiringFor` in the first rule.
- To turn an alert off, drop each rule whose `alert` is its name. A missing alert suppresses and
  inhibits nothing.
- Regular expressions are anchored, and hold no backquote: join a list with `|`. Empty matches nothing.
- Base URLs have no slash at the end. `clusterLabel` and the selectors must not be empty.
- With several releases, give each a `selector` for its own jobs, so that no alert is evaluated twice.

The rules need `honorLabels: true`, a `job` and an `instance` that tell replicas apart on the gpustall_* series and on
`process_start_time_seconds`, and a `node` target label on the probe's pods alone. Inhibition across namespaces needs
the matcher strategy `None` or `OnNamespaceExceptForAlertmanagerNamespace`.
"""
