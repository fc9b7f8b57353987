import bpy
import numpy as np
from bl_ext.user_default.splatsmith.scene.splats import splat_data
from synthetic_data import create_random_gaussians


def test_splat_object_round_trip_is_exact():
    source = create_random_gaussians(50, degree=2)
    obj = splat_data.add_splat_object(bpy.context.collection, "Splats", source)
    result = splat_data.read_splats(obj.data)
    for field_name in ("means", "quats", "scales", "opacities", "sh"):
        np.testing.assert_array_equal(getattr(result, field_name), getattr(source, field_name))
