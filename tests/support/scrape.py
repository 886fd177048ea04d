"""Looks up series in an exposition."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, text):
        self.text = text.decode() if isinstance(text, bytes) else text
        self.samples = [s for family in text_string_to_metric_families(self.text) for s in family.samples]

    @property
    def names(self):
        return {sample.name for sample in self.samples}

    def list_series(self, name, /, **labels):
        """Returns the samples of metric `name` whose labels include `labels`."""
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def get_value(self, name, /, **labels):
        """Returns the value of the only matching series, or None if none matches."""
        matches = self.list_series(name, **labels)
        assert len(matches) <= 1, f"{name}{labels} matches {len(matches)} series: {matches[:5]}"
        return matches[0].value if matches else None

    def get_total(self, name, /, **labels):
        """Returns the sum of the matching series, or None if none matches."""
        matches = self.list_series(name, **labels)
        return sum(sample.value for sample in matches) if matches else None

    def get_label_values(self, name, label, /, **labels):
        return {sample.labels[label] for sample in self.list_series(name, **labels)}
