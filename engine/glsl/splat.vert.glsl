/* Emits one quad per splat, back to front, bounding the ellipse where alpha >= MIN_ALPHA.
 * corner: the quad's corner (xy, each -1 or 1), and the quad's index in this draw instance (z). */

#define CENTER_RADIUS_PIXELS 1.0

void main()
{
  int index = splat_count - 1 - (gl_InstanceID * QUADS_PER_INSTANCE + int(corner.z));
  ivec2 coord = get_texel_coord(max(index, 0), DATA_TEXTURE_WIDTH);
  uvec4 shading = texelFetch(shading_texture, coord, 0);
  vec4 ellipse = uintBitsToFloat(texelFetch(ellipse_texture, coord, 0));
  vec4 plane = uintBitsToFloat(texelFetch(plane_texture, coord, 0));
  vec2 blue_holdout = unpackHalf2x16(shading.y);
  splat_color = vec4(unpackHalf2x16(shading.x), blue_holdout.x, uintBitsToFloat(shading.z));

  vec2 major = ellipse.zw;
  vec2 minor = vec2(-major.y, major.x) * plane.x;
  vec2 sigma_pixels = max(vec2(length(major), length(minor)), vec2(1e-6));
  splat_parameters = vec4(uintBitsToFloat(shading.w), blue_holdout.y, sigma_pixels);
  vec2 extent = vec2(min(MAX_EXTENT_SIGMAS, sqrt(2.0 * log(max(splat_color.a / MIN_ALPHA, 1.0)))));
  if (int(frame.display_mode) == MODE_CENTRES) {
    extent = CENTER_RADIUS_PIXELS / sigma_pixels;
  }
  else if (int(frame.display_mode) == MODE_OUTLINES) {
    extent = OUTLINE_SIGMAS + 1.0 / sigma_pixels;
  }
  sigma_offset = corner.xy * extent;

  vec2 pixel = ellipse.xy + sigma_offset.x * major + sigma_offset.y * minor;
  gl_Position = vec4(2.0 * pixel / frame.region_size, plane.y + dot(sigma_offset, plane.zw), 1.0);
  if (index < 0 || shading.z == 0u) {
    gl_Position = vec4(2.0, 2.0, 2.0, 1.0); /* Outside the clip volume. */
  }
}
