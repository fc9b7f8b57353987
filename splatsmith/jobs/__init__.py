"""The job runtime: work that runs in its own process and outlives the process that started it.

`directory` defines the files of a job, `context` executes it, and `status` and `monitor` observe
it. `job_type`, `outputs` and `children` are the interface that the modules of `job_types`
implement and call; this package knows none of those modules. Blender loads it too, so it uses only
the standard library and NumPy.
"""
