/* out_color: premultiplied sRGB.
 * out_aux: premultiplied depth and holdout, overdraw count, and the alpha of the splats alone.
 * splat_parameters: depth, holdout, and the standard deviations along both axes in pixels. */
void main()
{
  float squared_radius = dot(sigma_offset, sigma_offset);
  float alpha = min(MAX_ALPHA, splat_color.a * exp(-0.5 * squared_radius));
  alpha = alpha < MIN_ALPHA ? 0.0 : alpha;
  int mode = int(frame.display_mode);
  if (mode == MODE_CENTRES) {
    alpha = 1.0;
  }
  else if (mode == MODE_OUTLINES) {
    float radius = sqrt(squared_radius);
    float pixel_distance = abs(radius - OUTLINE_SIGMAS) * radius /
                           max(length(sigma_offset / splat_parameters.zw), 1e-9);
    alpha = radius > 0.5 ? max(1.0 - pixel_distance, 0.0) : 0.0;
  }
  out_color = vec4(splat_color.rgb, 1.0) * alpha;
  out_aux = vec4(splat_parameters.xy, 0.0, 1.0) * alpha;
  if (mode == MODE_OVERDRAW) {
    /* With alpha 0, premultiplied "over" blending is additive. */
    out_color = vec4(0.0);
    out_aux = vec4(0.0, 0.0, alpha > 0.0 ? 1.0 : 0.0, 0.0);
  }
}
