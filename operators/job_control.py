"""Operators that control tracked jobs, and open or delete job directories."""

from pathlib import Path

import bpy
from bpy.props import StringProperty

from ..jobs import blend_links, history, lifecycle, monitor
from ..jobs.tracked_jobs import TRACKED_JOBS, TrackedJob, track_job
from ..properties import SceneContext
from ..splatsmith.core.errors import SplatsmithError
from ..splatsmith.formats import format_file_size
from ..splatsmith.jobs.directory import Job
from .base import BLEND_RELATIVE_OPTION, BaseOperator, OperatorResult


class _JobOperator(BaseOperator):
    bl_options = {"INTERNAL"}

    job: StringProperty(
        description="ID of the job. If empty, the most recently tracked job",
        options={"HIDDEN", "SKIP_SAVE"},
    )

    def apply_to_job(self, tracked: TrackedJob) -> None:
        raise NotImplementedError

    def run_operation(self, context: SceneContext) -> None:
        tracked = TRACKED_JOBS.get(self.job or next(reversed(TRACKED_JOBS), ""))
        if tracked is None:
            raise SplatsmithError(
                f"No job is tracked for job={self.job!r}. Open it in the Jobs panel."
            )
        tracked.monitor.poll_status()
        self.apply_to_job(tracked)
        monitor.start_polling()


class PauseJob(_JobOperator):
    """Write a checkpoint and release the CPU and GPU until the job is resumed"""

    bl_idname = "splatsmith.pause_job"
    bl_label = "Pause"

    def apply_to_job(self, tracked: TrackedJob) -> None:
        if tracked.monitor.is_running:
            tracked.monitor.request_stop("pause")


class ResumeJob(_JobOperator):
    """Continue from the last checkpoint"""

    bl_idname = "splatsmith.resume_job"
    bl_label = "Resume"

    def apply_to_job(self, tracked: TrackedJob) -> None:
        lifecycle.launch_job(tracked)
        monitor.wait_or_schedule_polling(tracked)


class FinishJob(_JobOperator):
    """Stop densification, prune the current splats, and load the result"""

    bl_idname = "splatsmith.finish_job"
    bl_label = "Finish Now"

    def apply_to_job(self, tracked: TrackedJob) -> None:
        tracked.job.send_request("finish")
        lifecycle.launch_job(tracked)
        monitor.wait_or_schedule_polling(tracked)


class CancelJob(_JobOperator):
    """Stop the job without a result. It can be resumed from the Jobs panel"""

    bl_idname = "splatsmith.cancel_job"
    bl_label = "Cancel"

    def apply_to_job(self, tracked: TrackedJob) -> None:
        if tracked.monitor.is_running:
            tracked.monitor.request_stop("cancel")
        else:
            lifecycle.remove_tracked_job(tracked)


class DismissJob(_JobOperator):
    """Remove the job from this panel. It stays listed in the Jobs panel"""

    bl_idname = "splatsmith.dismiss_job"
    bl_label = "Dismiss"

    def apply_to_job(self, tracked: TrackedJob) -> None:
        lifecycle.remove_tracked_job(tracked)


class LoadJobResult(_JobOperator):
    """Add the job's result to the scene"""

    bl_idname = "splatsmith.load_job_result"
    bl_label = "Load Result"
    bl_options = {"INTERNAL", "UNDO"}

    def apply_to_job(self, tracked: TrackedJob) -> None:
        if tracked.monitor.status.state != "finished":
            raise SplatsmithError(
                f"Job {tracked.job.title} has not finished (state={tracked.monitor.status.state}). "
                "Resume it, or wait until it finishes."
            )
        lifecycle.deliver_job_result(tracked)


class ShowJobLog(_JobOperator):
    """Open the job's log in a Text Editor window"""

    bl_idname = "splatsmith.show_job_log"
    bl_label = "Show Log"

    def apply_to_job(self, tracked: TrackedJob) -> None:
        name = "Splatsmith Log"
        text = bpy.data.texts.get(name) or bpy.data.texts.new(name)
        text.use_fake_user = False  # Without a user, the text is not saved in the .blend file.
        text.from_string(tracked.monitor.status.format_report())
        text.cursor_set(0)
        if not bpy.app.background:
            bpy.ops.wm.window_new()
            area = bpy.context.window_manager.windows[-1].screen.areas[0]
            area.type = "TEXT_EDITOR"
            editor = area.spaces.active
            editor.text, editor.top = text, 0
            editor.show_word_wrap, editor.show_syntax_highlight = True, False


class OpenJob(BaseOperator):
    """Attach a job to this scene to monitor or resume it, or to load its result"""

    bl_idname = "splatsmith.open_job"
    bl_label = "Open Job Folder"
    bl_options = {"UNDO"}

    directory: StringProperty(subtype="DIR_PATH", options={"SKIP_SAVE", BLEND_RELATIVE_OPTION})

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        if self.directory:
            return self.execute(context)
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def run_operation(self, context: SceneContext) -> None:
        if error_message := blend_links.get_version_error(context.scene):
            raise SplatsmithError(error_message)
        tracked = track_job(
            Job.open_directory(Path(bpy.path.abspath(self.directory))), context.scene
        )
        tracked.monitor.poll_status()
        blend_links.write_link(tracked)
        if tracked.monitor.status.state == "finished":
            lifecycle.deliver_job_result(tracked)
        monitor.start_polling()


class DeleteJob(BaseOperator):
    """Delete the job's folder, with its checkpoint and its result. This cannot be undone"""

    bl_idname = "splatsmith.delete_job"
    bl_label = "Delete Job"
    bl_options = {"INTERNAL"}

    job: StringProperty(options={"HIDDEN", "SKIP_SAVE"})

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        message = "Its checkpoint and its result will be permanently deleted."
        return context.window_manager.invoke_confirm(
            self, event, message=message, confirm_text="Delete", icon="WARNING"
        )

    def run_operation(self, context: SceneContext) -> None:
        history.delete_jobs(
            [
                entry
                for entry in history.list_entries(force_refresh=True)
                if entry.job.id == self.job
            ]
        )


class ClearJobs(BaseOperator):
    """Delete the jobs that were loaded or cancelled. This cannot be undone"""

    bl_idname = "splatsmith.clear_jobs"
    bl_label = "Clear Old Jobs"
    bl_options = set()

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> OperatorResult:
        entries = history.list_clearable_entries()
        size = format_file_size(sum(entry.size_bytes for entry in entries))
        message = (
            f"Permanently delete {len(entries)} of the jobs ({size})? Unfinished jobs are kept."
        )
        return context.window_manager.invoke_confirm(
            self, event, message=message, confirm_text="Delete", icon="WARNING"
        )

    def run_operation(self, context: SceneContext) -> None:
        entries = history.list_clearable_entries()
        history.delete_jobs(entries)
        self.report({"INFO"}, f"Deleted {len(entries)} {'job' if len(entries) == 1 else 'jobs'}.")
