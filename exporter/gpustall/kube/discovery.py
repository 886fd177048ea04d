"""The API server's discovery documents. Each has a required field, so that unrelated JSON fails to decode."""

from gpustall.domain.objects import Wire


class APIResource(Wire):
    name: str
    kind: str = ""
    namespaced: bool = True
    short_names: list[str] = []


class APIResourceList(Wire):
    resources: list[APIResource] | None


class GroupVersion(Wire):
    version: str = ""
    group_version: str = ""

    def __post_init__(self) -> None:
        self.version = self.version or self.group_version.rpartition("/")[2]


class APIGroup(Wire):
    name: str
    versions: list[GroupVersion] = []


class APIGroupList(Wire):
    groups: list[APIGroup]

    def get_group(self, name: str) -> APIGroup:
        """Returns the group `name`, with no versions if it is not served."""
        return next((group for group in self.groups if group.name == name), APIGroup(name))
