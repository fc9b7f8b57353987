"""The base class of the add-on's operators."""

from typing import Final, Literal, cast

import bpy

from ..properties import SceneContext
from ..splatsmith.core.errors import SplatsmithError

type OperatorResult = set[
    Literal["RUNNING_MODAL", "CANCELLED", "FINISHED", "PASS_THROUGH", "INTERFACE"]
]

# Without this option, a path property warns about every path that starts with "//".
BLEND_RELATIVE_OPTION: Final = "PATH_SUPPORTS_BLEND_RELATIVE"


def _format_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Close other programs, or reduce the splat count."
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename} cannot be used: {error.strerror.lower()}."
    return str(error)


class BaseOperator(bpy.types.Operator):
    """An operator that reports expected errors without a traceback, and says why it is disabled."""

    bl_options = {"REGISTER", "UNDO"}

    @classmethod
    def get_disabled_reason(cls, context: SceneContext) -> str:
        """Return the tooltip of the disabled button, or "" if the operator can run."""
        return ""

    def run_operation(self, context: SceneContext) -> OperatorResult | None:
        """Do the work. None means FINISHED; a SplatsmithError is reported and means CANCELLED."""
        raise NotImplementedError

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        try:
            reason = cls.get_disabled_reason(cast(SceneContext, context))
        except SplatsmithError as error:
            reason = str(error)
        cls.poll_message_set(reason)
        return not reason

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        try:
            return self.run_operation(cast(SceneContext, context)) or {"FINISHED"}
        except (SplatsmithError, OSError, MemoryError) as error:
            self.report({"ERROR"}, _format_error(error))
            return {"CANCELLED"}
