/* The uniforms of one render pass. frame_uniforms.pack_frame_uniforms() writes this layout. */
struct FrameUniforms {
  mat4 projection;          /* View space to the region's clip space. */
  mat4 jittered_projection; /* The same with subpixel jitter, to antialias mesh edges. */
  mat4 to_working_space;    /* Linear Rec.709 to the file's working colour space. */
  mat4 from_working_space;
  vec4 slope_limits;    /* Minimum (xy) and maximum (zw) of x/z and y/z in the Jacobian. */
  vec4 lens;            /* One aperture sample's deviation (xy), focus distance, eye depth. */
  vec4 aperture_offset; /* This pass's position on the aperture (xy), in world units. */
  vec2 region_size;     /* In pixels. */
  vec2 clip_range;      /* Splats whose centre is outside this depth range are culled. */
  vec2 depth_range;     /* The depths that the Depth display mode maps to white and to dark. */
  float pass_weight;    /* 1 / pass_count. */
  float display_mode;
  vec4 output_options; /* x: alpha threshold of the depth pass. y: 1 if drawn as an overlay. */
};
