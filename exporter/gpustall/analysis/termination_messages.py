"""States what a termination message means, without the text that the workload wrote."""

from gpustall.domain.containers import Container
lazy from gpustall.analysis.errors import classify_text


def describe_termination_error(container: Container) -> tuple[str, ...]:
    """Returns an evidence line with the cause and the values in the last termination message, if it has an error."""
    if not (container.termination and (error := classify_text(container.termination.workload_text))):
        return ()
    values = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in sorted(error.values.items()))
    return (f"The termination message of container {container.name} shows {error.cause}{values and f' ({values})'}.",)
