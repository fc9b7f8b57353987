"""A UILayout substitute that validates each call against RNA, since the bpy module has no UI."""

from dataclasses import dataclass, field
from inspect import isfunction
from operator import attrgetter
from types import MethodType

import bpy

_LAYOUT_RNA = bpy.types.UILayout.bl_rna
_PYTHON_TYPES = {"BOOLEAN": bool, "INT": int, "FLOAT": (int, float), "STRING": str, "ENUM": str}


def check_value(definition, value):
    """Assert that Blender would accept `value` for an RNA property or function parameter."""
    if definition.type in _PYTHON_TYPES:
        assert isinstance(value, _PYTHON_TYPES[definition.type]), (definition.identifier, value)
    if definition.type == "ENUM" and definition.enum_items:
        assert value in definition.enum_items, (definition.identifier, value)


class OperatorButton:
    """The properties that `UILayout.operator` returns."""

    def __init__(self, operator_id):
        operator = attrgetter(operator_id)(bpy.ops)
        vars(self).update(
            operator_id=operator_id, rna=operator.get_rna_type(), is_enabled=operator.poll()
        )

    def __setattr__(self, name, value):
        check_value(self.rna.properties[name], value)


@dataclass
class Recording:
    labels: list[str] = field(default_factory=list)
    properties: list[str] = field(default_factory=list)
    buttons: dict[str, OperatorButton] = field(default_factory=dict)  # By visible text.

    @property
    def operator_ids(self):
        return {button.operator_id for button in self.buttons.values()}

    def has_text(self, text):
        """Return whether the labels contain `text`, ignoring line wrapping."""
        return "".join(text.split()) in "".join("".join(self.labels).split())


class RecordingLayout:
    def __init__(self, recording):
        vars(self)["recording"] = recording

    def __setattr__(self, name, value):
        check_value(_LAYOUT_RNA.properties[name], value)

    def __getattr__(self, function_name):
        parameters = _LAYOUT_RNA.functions[function_name].parameters
        inputs = [parameter for parameter in parameters if not parameter.is_output]
        required_names = [parameter.identifier for parameter in inputs if parameter.is_required]

        def call_function(*positional, **keywords):
            arguments = dict(zip(required_names, positional, strict=True)) | keywords
            for name, value in arguments.items():
                check_value(parameters[name], value)
            return self._record_call(function_name, arguments)

        return call_function

    def _record_call(self, function_name, arguments):
        if function_name in ("operator", "operator_menu_enum"):
            button = OperatorButton(arguments["operator"])
            if "property" in arguments:
                assert button.rna.properties[arguments["property"]].type == "ENUM"
            self.recording.buttons[arguments.get("text") or button.rna.name] = button
            return button
        if function_name == "prop":
            assert arguments["property"] in arguments["data"].bl_rna.properties, arguments
            self.recording.properties.append(arguments["property"])
        elif function_name in ("label", "progress"):
            self.recording.labels.append(arguments["text"])
        return RecordingLayout(self.recording)


class _DrawInstance:
    """The `self` of a draw method: the methods of `ui_class`, and the properties of `data`."""

    def __init__(self, ui_class, data, layout):
        self._ui_class, self._data, self.layout = ui_class, data, layout

    def __getattr__(self, name):
        member = getattr(self._ui_class, name, None)
        return MethodType(member, self) if isfunction(member) else getattr(self._data, name)


def record_draw(draw, ui_class=None, data=None):
    """Call `draw(self, bpy.context)` with a recording layout, and return the recording."""
    recording = Recording()
    draw(_DrawInstance(ui_class, data, RecordingLayout(recording)), bpy.context)
    return recording
