"""Which entity types are parts, which are faults, and which are actions. Records and the nearest-part rule need it."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from protofed import limits
from protofed.job.settings import ClassName, Settings
from protofed.names import folded


class Role(StrEnum):
    PART = "part"
    FAULT = "fault"
    ACTION = "action"


_USUAL_NAMES = {
    Role.PART: "part item component physicalobject equipment device partunit 部件 部件单元 零件 零部件 设备",
    Role.FAULT: "fault failure defect symptom problem observation state process unnormal 故障 故障状态 故障现象 缺陷",
    Role.ACTION: "action activity operation repair remedy 措施 处理措施 维修措施 操作 动作 维修",
}
_BY_NAME = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}

_Types = Annotated[
    Annotated[tuple[ClassName, ...], Field(max_length=limits.ENTITY_TYPES)] | None,
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]


class Roles(Settings):
    """The job key `roles`. A role that it leaves out goes to the types that have one of the usual names."""

    part: _Types = None
    fault: _Types = None
    action: _Types = None

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        seen: dict[str, Role] = {}
        for role in Role:
            for name in self.named(role) or ():
                if seen.setdefault(folded(name), role) != role:
                    raise ValueError(f"the type {name!r} is both {seen[folded(name)]} and {role}: give it one role")
        return self

    def named(self, role: Role) -> tuple[str, ...] | None:
        """The types that the job gives this role. None if it does not say."""
        return {Role.PART: self.part, Role.FAULT: self.fault, Role.ACTION: self.action}[role]

    def of(self, type_name: str) -> Role | None:
        """The role of an entity type, if it has one."""
        wanted = folded(type_name)
        if named := [role for role in Role if wanted in map(folded, self.named(role) or ())]:
            return named[0]
        letters = "".join(filter(str.isalnum, wanted))
        usual = _BY_NAME.get(letters) or _BY_NAME.get(letters.removesuffix("s"))
        return usual if usual and self.named(usual) is None else None


USUAL_ROLES = Roles()
