"""Rasterisation constants, shared by every backend and the render engine.

The values are those of gsplat 1.5.3, so a scene renders identically wherever it was trained.
"""

NEAR_PLANE = 0.01  # Splats whose mean has a smaller camera-space depth are culled.
LOW_PASS_VARIANCE = 0.3  # Added to the screen covariance's diagonal, in pixels².
JACOBIAN_MARGIN = 0.15  # Frustum margin for clamping the Jacobian, as a fraction of the image size.
MAX_EXTENT_SIGMAS = 3.33  # Maximum footprint radius, in standard deviations.
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
SH_COLOR_OFFSET = 0.5
