"""The 3D viewport. Rendered shading draws the whole scene; other shadings overlay the splats."""

from dataclasses import replace
from typing import cast

import bpy

from ..scene.display import find_viewport_areas
from ..scene.instances import GeometryInstance, collect_instances, collect_splat_instances
from ..splatsmith.core.errors import SplatsmithError
from . import render_views
from .depsgraph_reader import DepsgraphReader, RenderContent
from .region_renderer import RegionRenderer
from .renderer import SplatRenderer


class ViewportState:
    """One 3D view's content, shared by its regions (four in quad view)."""

    def __init__(
        self, renderer: SplatRenderer, depsgraph_pointer: int, is_rendered_shading: bool
    ) -> None:
        self.depsgraph_pointer, self.is_rendered_shading = depsgraph_pointer, is_rendered_shading
        self.reader = DepsgraphReader(renderer.pool)
        self.content: RenderContent | None = None
        self.visibility_key: tuple[bool, ...] = ()
        self.region_renderers: dict[int, RegionRenderer] = {}
        self.error_message = ""

    def read_content(
        self, depsgraph: bpy.types.Depsgraph, space: bpy.types.SpaceView3D
    ) -> RenderContent | None:
        is_wireframe = space.shading.type == "WIREFRAME"
        visibility_key = (
            is_wireframe,
            bool(space.local_view),
            space.show_object_viewport_pointcloud,
        )
        if visibility_key != self.visibility_key:
            self.visibility_key, self.content, self.error_message = visibility_key, None, ""
            try:
                content = self.reader.read_content(
                    depsgraph,
                    self._collect_visible_instances(depsgraph, space),
                    self.is_rendered_shading,
                )
                self.content = replace(content, display_mode="CENTRES") if is_wireframe else content
            except SplatsmithError as error:
                self.error_message = str(error)
        return self.content

    def _collect_visible_instances(
        self, depsgraph: bpy.types.Depsgraph, space: bpy.types.SpaceView3D
    ) -> list[GeometryInstance]:
        if self.is_rendered_shading:
            instances = collect_instances(depsgraph, {"POINTCLOUD", "MESH"})
        else:
            instances = collect_splat_instances(depsgraph)
            instances = [
                instance
                for instance in instances
                if instance.source.original.display_type != "BOUNDS"
            ]
            # Blender draws the meshes, except those that modifiers put out along with splats.
            if modified_sources := {
                source for source in {instance.source for instance in instances} if source.modifiers
            }:
                instances += collect_instances(depsgraph, {"MESH"}, modified_sources)
        owners = {instance.owner for instance in instances}
        visible = {owner for owner in owners if owner.visible_in_viewport_get(space)}
        return [instance for instance in instances if instance.owner in visible]


renderer: SplatRenderer | None = None
viewport_states: dict[int, ViewportState] = {}  # By SpaceView3D pointer.


def release_resources() -> None:
    global renderer
    renderer = None
    viewport_states.clear()


def handle_depsgraph_update(depsgraph: bpy.types.Depsgraph) -> None:
    """Invalidate the content of the viewports that display `depsgraph`."""
    if viewport_states:
        _remove_closed_viewports()
    affected_states = [
        item
        for item in viewport_states.values()
        if item.depsgraph_pointer == depsgraph.as_pointer()
    ]
    updates = depsgraph.updates if affected_states else ()
    changed_uids = {item.id.original.session_uid for item in updates if item.is_updated_geometry}
    for viewport in affected_states:
        viewport.reader.mark_changed(changed_uids)
        viewport.visibility_key = ()


def invalidate_caches() -> None:
    """Invalidate all cached geometry; after undo, any data and any pointer may have changed."""
    for viewport in viewport_states.values():
        viewport.reader.invalidate_cache()
        viewport.visibility_key = ()


def get_error_message(space: bpy.types.SpaceView3D) -> str:
    """Return the error that prevents this 3D view from drawing splats, or ""."""
    viewport = viewport_states.get(space.as_pointer())
    states: list[ViewportState | RegionRenderer] = (
        [viewport, *viewport.region_renderers.values()] if viewport else []
    )
    return next((state.error_message for state in states if state.error_message), "")


def is_object_displayed(space: bpy.types.SpaceView3D, obj: bpy.types.Object) -> bool:
    """Whether this 3D view draws splats that the object holds or instances."""
    viewport = viewport_states.get(space.as_pointer())
    return bool(
        viewport
        and viewport.content
        and obj.session_uid in viewport.content.instance_table.owner_uids
    )


def _remove_closed_viewports() -> None:
    areas = {area.spaces.active.as_pointer(): area for _, area in find_viewport_areas()}
    for pointer, viewport in list(viewport_states.items()):
        if pointer in areas:
            live_pointers = {region.as_pointer() for region in areas[pointer].regions}
            viewport.region_renderers = {
                key: region_renderer
                for key, region_renderer in viewport.region_renderers.items()
                if key in live_pointers
            }
        else:
            del viewport_states[pointer]


def draw_viewport(
    context: bpy.types.Context, depsgraph: bpy.types.Depsgraph, is_rendered_shading: bool
) -> None:
    global renderer
    renderer = renderer or SplatRenderer()
    space, depsgraph_pointer = context.space_data, depsgraph.as_pointer()
    viewport = viewport_states.get(space.as_pointer())
    if viewport is None or (viewport.depsgraph_pointer, viewport.is_rendered_shading) != (
        depsgraph_pointer,
        is_rendered_shading,
    ):
        # Keep the previous state alive during this call, to avoid uploading its clouds again.
        _previous_state = viewport
        viewport = ViewportState(renderer, depsgraph_pointer, is_rendered_shading)
        viewport_states[space.as_pointer()] = viewport
    content = viewport.read_content(depsgraph, cast("bpy.types.SpaceView3D", space))
    if content is None or not (is_rendered_shading or content.instance_table.splat_count):
        viewport.region_renderers.clear()
        renderer.pool.trim_texture()
        return
    pointer = context.region.as_pointer()
    if pointer not in viewport.region_renderers:
        _remove_closed_viewports()
        viewport.region_renderers[pointer] = RegionRenderer(renderer, pointer, is_rendered_shading)
    region_renderer = viewport.region_renderers[pointer]
    region_renderer.use_occlusion = not is_rendered_shading and space.shading.type != "WIREFRAME"
    region_renderer.refresh_image(
        content, render_views.create_viewport_view(context, use_border=is_rendered_shading)
    )
    region_renderer.draw_image()


def hide_occluded_overlays(context: bpy.types.Context) -> None:
    """Erase overlays behind splats; before 5.3, Blender ignores an engine's depth output."""
    if region_renderer := get_region_renderer(context):
        region_renderer.hide_occluded_overlays()


def get_region_renderer(context: bpy.types.Context) -> RegionRenderer | None:
    viewport = viewport_states.get(context.space_data.as_pointer())
    region_renderer = (
        viewport.region_renderers.get(context.region.as_pointer()) if viewport else None
    )
    return region_renderer if region_renderer and not region_renderer.error_message else None
